import pytest

from gridfd import InputError
from gridfd.comms.alarms import Alarm
from gridfd.comms.vocabulary import Vocabulary, get_alarm_kind, read_aliases


def test_get_alarm_kind_masks_numbers_except_in_identifiers():
    equivalent_texts = ["Port 3 level -7.5 dBm", "ＰＯＲＴ１２ level  2 dbm", "port 1-2 level 0,5dBm"]
    assert {get_alarm_kind(text) for text in equivalent_texts} == {"port#level#dbm"}
    identifiers = ["11", "12", "A12", "ALM-1001", "B1_SD", "R_LOS"]
    assert [get_alarm_kind(text) for text in identifiers] == identifiers
    assert [get_alarm_kind(text.lower()) for text in identifiers] == identifiers
    assert get_alarm_kind("B1_SD on 3-SL16-1") == "B1_SD" != get_alarm_kind("B2_SD")


TEXTS_BY_ALARM = {
    Alarm.R_LOS: [
        "r-los",
        "R_LOS on 3-SL16-1",
        "Ｒ＿ＬＯＳ告警",
        "STM16cLOS",
        "STM4光物理接口 信号丢失(LOS)",
    ],
    Alarm.ETH_LOS: [
        "ETH_LOS Loss of connection",
        "eth los: no link",
        "以太网物理接口(ETPI) 信号丢失(LOS) 端口3",
    ],
    Alarm.GNE_CONNECT_FAIL: ["gne connect fail"],
    Alarm.MS_AIS: ["MS4cAIS"],
    Alarm.TU_AIS: ["TU12cAIS"],
    Alarm.HP_RDI: ["VC4cRDI"],
    Alarm.LP_RDI: ["VC12cRDI"],
    Alarm.PS: ["ps", "PS slot 3"],
    None: [
        *("", "11", "lossOfSignal", "B2_SD", "R_LOS_TEST", "UPS on battery", "The PS is hot", "PS is hot"),
        *("PS: call back", "PS 2 failed", "Power fail test passed", "PS_FAIL", "HTTPS"),
    ],
}


@pytest.mark.parametrize("alarm", TEXTS_BY_ALARM)
def test_vocabulary_resolves_built_in_names(alarm):
    assert [text for text in TEXTS_BY_ALARM[alarm] if Vocabulary().known(text) is not alarm] == []


def test_vocabulary_prefers_user_aliases(tmp_path):
    path = tmp_path / "aliases.csv"
    path.write_text("Alias;Alarm\nPWR;gne connect fail\n11;R_LOS\nCard 3 pulled;BD_STATUS\n")
    vocabulary = Vocabulary(read_aliases(path))
    expected = {
        "pwr": Alarm.GNE_CONNECT_FAIL,
        "11": Alarm.R_LOS,
        "card 12 pulled": Alarm.BD_STATUS,
        "R_LOF": Alarm.R_LOF,
        "12": None,
        "1-1": None,
        "11.2": None,
    }
    assert {text: vocabulary.known(text) for text in expected} == expected


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("x,OOPS", "line 2: alarm 'OOPS' is not one of"),
        (",PS", "alias is blank"),
        ("x,PS\nX,R_LOS", "already mapped to PS"),
    ],
)
def test_read_aliases_rejects_invalid_rows(tmp_path, body, message):
    (tmp_path / "aliases.csv").write_text("alias,alarm\n" + body)
    with pytest.raises(InputError, match=message):
        read_aliases(tmp_path / "aliases.csv")
