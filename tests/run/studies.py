"""The names of the experiments that declare a study."""

from gridfd.run import CONF_DIR

STUDIES = sorted(
    path.stem for path in (CONF_DIR / "experiment").glob("*.yaml") if "\n_study:" in path.read_text()
)
