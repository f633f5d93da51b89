# The manual's site, which `make docs` builds with Zensical.
site_name: tidl
site_dir: build/site
# It is read from a folder, without a network: links name files, and no font is fetched.
use_directory_urls: false
theme:
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }
extra_css: [site.css]
copyright: BSD-3-Clause. Not affiliated with or endorsed by Texas Instruments, Arm or Qualcomm.

nav:
  - README.md
  - Tutorials:
      - tutorials/pytorch.md
      - tutorials/raspberry-pi.md
      - tutorials/onnxruntime.md
      - tutorials/npu.md
      - tutorials/ti-board.md
  - Guides:
      - building.md
      - predicting.md
      - command-line.md
      - sessions.md
      - models.md
      - quantization.md
      - accuracy.md
      - export.md
      - inspecting.md
      - drop-ins.md
      - user-layers.md
  - TI's boards:
      - ti-api.md
      - board-import.md
      - ti-files.md
  - Reference:
      - api.md
      - operators.md
      - performance.md
      - arm.md
      - reliability.md
      - arithmetic.md
      - file-format.md
      - architecture.md

# Only what a forge renders too.
markdown_extensions:
  - toc: { permalink: true, toc_depth: 3 }
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false
            extensions: [dataclasses, tools/public_only.py]
            filters: ["!^_", "^__call__$"]
            docstring_section_style: list
            group_by_category: false
            heading_level: 3
            inherited_members: true
            line_length: 96
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_labels: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true
