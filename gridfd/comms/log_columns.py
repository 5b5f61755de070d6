"""Normalized column names of alarm logs. Of several matching columns, the first in a list is used."""

from itertools import product

from gridfd.tabular.tables import expand_column_names


def _build_time_columns(*verbs: str) -> tuple[str, ...]:
    suffixes = ("s", "timestamp", "time", "at", "on", "on_st", "on_nt")
    return tuple(f"{verb}_{suffix}" for verb, suffix in product(verbs, suffixes))


DEVICE = ("device_id", "device", "ne", "alarm_source", "告警源", "node", "site")
# Names take precedence over IDs.
SITE = expand_column_names(
    "site site_name station ne_name alarm_source 告警源 ne me me_name network_element 网元 网元名称 站点 "
    "node node_name device device_name host host_name source site_id ne_id node_id managed_object_instance "
    "device_id"
)
ALARM = expand_column_names(
    "alarm alarm_name name 名称 告警名称 alarm_code_name probable_cause specific_problems specific_problem "
    "alarm_text event_name alarm_code 告警码 告警 event message description alarm_type alarm_id 告警id"
)
START = _build_time_columns("start", "raised", "occurred", "occurrence")
START += ("start", "first_occurred_st", "发生时间", "time_s", "timestamp", "time")
CLEAR_TIME = (*_build_time_columns("clear", "cleared", "resolved"), "清除时间")
END = (*_build_time_columns("end", "stop"), "end", *CLEAR_TIME)
DATE = expand_column_names("date event_date alarm_date raised_date occurrence_date start_date 日期 发生日期")
END_DATE = expand_column_names("end_date stop_date clear_date cleared_date 清除日期") + DATE
FIRST_TIME = expand_column_names(
    "first_occurred_st first_occurred_nt first_occurred first_occurrence first_time_detected first_time "
    f"首次发生时间 event_time alarm_time {' '.join(START)} date_time raised occurred 告警时间 时间"
)
LAST_TIME = expand_column_names(
    "last_occurred_st last_occurred_nt last_occurred last_occurrence last_time_detected last_time "
    "最近发生时间 最后发生时间"
)
TIME = FIRST_TIME + LAST_TIME + DATE
COUNT = expand_column_names(
    "occurrences number_of_occurrences occurrence_times repeat_count repeats count 次数 发生次数"
)
SEVERITY = expand_column_names("severity alarm_severity perceived_severity level 级别 告警级别")
LOCATION = expand_column_names(
    "location_info location_information 定位信息 location 位置 affected_object affected_object_name "
    "managed_object_instance port_type port specific_problems specific_problem"
)
