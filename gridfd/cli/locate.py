"""`gridfd locate`."""

from argparse import Namespace
from functools import partial

from gridfd.api.alarms import locate
from gridfd.cli.console import print_result, print_warning, print_written
from gridfd.diagnosis.pipeline.log_diagnosis import IncidentDiagnosis
from gridfd.report.pages.locate import format_incident_table


def main(options: Namespace) -> int:
    """Print the incidents, and return 1 if any log is unreadable."""
    arguments = {name: value for name, value in vars(options).items() if name not in ("command", "json")}
    results = locate(
        **arguments, on_result=partial(print_result, as_json=options.json), on_warning=print_warning
    )
    diagnoses = [result for result in results if isinstance(result, IncidentDiagnosis)]
    if diagnoses and options.html:
        print_written(options.html)
    if diagnoses and not options.json:
        print(format_incident_table(diagnoses))
    return int(len(diagnoses) < len(results))
