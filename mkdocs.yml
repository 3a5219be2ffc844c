site_name: glassnet
site_description: Train neural networks fast on an ordinary CPU, and see why they are or are not learning.
# The hook makes the paths in `nav` relative to the repository root.
hooks: [docs/mkdocs_hooks.py]
watch: [README.md, CHANGELOG.md, CONTRIBUTING.md, src]
use_directory_urls: false  # so that links work from disk; search needs `mkdocs serve`

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # no requests to a third party
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            docstring_style: google
            extensions: [docs/griffe_extensions.py]
            filters: ["!^_", "^__call__$"]
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
            show_symbol_type_toc: true

nav:
  - Home: README.md
  - Getting started:
      - docs/install.md
      - docs/playground.md
      - docs/command.md
      - docs/data.md
      - docs/photos.md
      - docs/splits.md
      - docs/estimators.md
      - docs/notebooks.md
      - docs/keras.md
  - Building and training:
      - docs/layers.md
      - docs/optimizers.md
      - docs/training.md
      - docs/graph.md
      - docs/recipes.md
      - docs/table-ensemble.md
      - docs/table-defaults.md
      - docs/tuning.md
      - docs/gpu.md
  - Inspecting a run:
      - docs/scores.md
      - docs/decisions.md
      - docs/report.md
      - docs/explanations.md
      - docs/recording.md
      - docs/diagnosis.md
      - docs/pytorch.md
  - Saving and exporting:
      - docs/saving.md
      - docs/onnx.md
      - docs/model-file.md
  - Lessons:
      - docs/lessons/README.md
      - docs/lessons/activations.md
      - docs/lessons/wiring.md
      - docs/lessons/batches.md
      - docs/lessons/valley.md
      - docs/lessons/optimizers.md
      - docs/lessons/depth.md
      - docs/lessons/depth_cures.md
      - docs/lessons/sigmoid_relu_dropout.md
      - docs/lessons/overfitting.md
      - docs/lessons/convolutions.md
      - docs/lessons/autoencoder.md
  - API reference:
      - docs/api/model.md
      - docs/api/nn.md
      - docs/api/optim.md
      - docs/api/estimators.md
      - docs/api/data.md
      - docs/api/recipes.md
      - docs/api/diagnosis.md
      - docs/api/explanation.md
      - docs/api/report.md
      - docs/api/graph.md
      - docs/api/errors.md
  - docs/performance.md
  - Development:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
