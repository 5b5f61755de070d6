site_name: gridfd
use_directory_urls: false # so that the site also works from the file system
theme:
  name: readthedocs
  highlightjs: false # it would be fetched from a third party

nav:
  - index.md
  - Tutorials: [tutorials/records.md, tutorials/alarms.md, tutorials/learner.md]
  - Guides:
      - guides/diagnose.md
      - guides/locate.md
      - guides/python.md
      - guides/experiments.md
      - guides/sweeps.md
      - guides/reports.md
      - guides/agents.md
      - guides/extending.md
  - Reference:
      - reference/api.md
      - reference/record-files.md
      - reference/alarm-files.md
      - reference/methods.md
      - reference/simulation.md
      - reference/tensor.md
      - reference/formats.md
      - reference/limits.md
  - results.md

# With --strict, each of these fails the build.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions: [pymdownx.superfences]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            docstring_section_style: list
            filters: ["!^_"]
            docstring_options: {returns_multiple_items: false, returns_named_value: false}
