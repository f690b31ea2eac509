site_name: collective_strategy
site_description: Train TensorFlow and Keras models on many devices, with the result of one.
site_dir: build/site
use_directory_urls: false # So that the pages also open straight from the disk.

theme:
  name: material
  font: false # The site loads nothing from the network.
  features: [content.code.copy, navigation.footer, navigation.sections]

nav:
  - Start here:
      - Overview: index.md
      - Tutorial: tutorial.md
      - Concepts: concepts.md
  - How to:
      - Train on GPUs: gpus.md
      - Run on a cluster: clusters.md
      - Train a large model: large-models.md
      - Recover from failures: recovery.md
      - Write your own loop: loops.md
      - Debug a job: debugging.md
      - Work in a notebook: notebooks.md
      - Tune hyperparameters: tuning.md
      - Test your code: testing.md
      - Move from other libraries: moving.md
      - Move from Horovod: horovod.md
  - Reference:
      - Keras: keras.md
      - Input: input.md
      - The strategy: strategy.md
      - Collectives and subgroups: group.md
      - Optimizers: optimizers.md
      - Sharded tables: embeddings.md
      - Faults and backups: faults.md
      - Elastic jobs: elastic.md
      - XLA: xla.md
      - Commands and settings: commands.md
      - The native module: native.md
      - Performance: performance.md
  - API:
      - collective_strategy: api.md
      - Horovod's API: api-horovod.md
      - native: api-native.md
  - Internals:
      - Building and testing: building.md
      - Architecture: architecture.md
      - Partitioning a step: partitioning.md

# `--strict` turns each of these warnings into a failure.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            allow_inspection: false # It reads the source, and so needs no build and no TensorFlow.
            docstring_section_style: list # A table of parameters is wider than the page.
            docstring_style: google
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
