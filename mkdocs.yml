site_name: roideploy
site_dir: build/site
strict: true
use_directory_urls: false # so that the pages open from the folder; search needs `mkdocs serve`

# Every page of docs/, and every Markdown file at the root, needs a line here. Name both kinds
# without their folder. A page's title is its first heading, unless its line gives another.
nav:
  - Home: README.md
  - Getting started:
      - install.md
      - windows.md
      - tutorial.md
      - choosing.md
      - migration.md
      - troubleshooting.md
  - Detectors:
      - detectors.md
      - frameworks.md
      - running.md
      - tiles.md
      - box-head.md
      - panoptic.md
      - gpu.md
      - photos.md
      - end-to-end.md
      - plain-graph.md
      - eval.md
  - Exporting:
      - export.md
      - attention.md
      - checks.md
      - info.md
      - int8.md
      - tune.md
      - portable.md
  - Runtimes:
      - onnxruntime.md
      - tensorrt.md
      - triton.md
  - Reference:
      - api/command-line.md
      - api/roideploy.md
      - api/ops.md
      - api/nn.md
      - api/export.md
      - operators.md
  - The project:
      - CHANGELOG.md
      - performance.md
      - testing.md
      - architecture.md
      - CONTRIBUTING.md

hooks:
  - docs/hooks/repository.py
  - docs/hooks/command_line.py
exclude_docs: /hooks/
not_in_nav: /repository/ # the files outside docs/ that pages link to
watch: [README.md, python, export]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # which would be fetched from another host
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
extra_css: [site.css]

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight:
      # The manual's `console` blocks hold commands with no prompt.
      extend_pygments_lang: [{ name: console, lang: sh }]
  - toc:
      permalink: true
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } } # as on GitHub

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [python, export]
          options:
            allow_inspection: false # it reads the source, and imports nothing
            docstring_section_style: list
            docstring_options: { returns_multiple_items: false, returns_named_value: false }
            filters: ["!^_", "^__call__$"]
            group_by_category: false
            members_order: [__all__, source]
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_toc_entry: false
            show_source: false
            show_symbol_type_heading: true
