# Build with: mkdocs build --strict -f docs/mkdocs/mkdocs.yml
site_name: skctr
docs_dir: ..
exclude_docs: |
  mkdocs/
  __pycache__/
site_dir: ../../site
theme: readthedocs
nav:
  - Getting started: index.md
  - Choosing a model: models.md
  - The most accurate model: boosting.md
  - How columns are read: columns.md
  - Histories: histories.md
  - Tuning: tuning.md
  - Order, copies and sessions: validation.md
  - Weights, rates, counts and offsets: weights.md
  - Features for competitions: features.md
  - Ranking and search: ranking.md
  - Streams and saving: streaming.md
  - How sure the model is: uncertainty.md
  - Training on Dask: dask.md
  - Inspection: inspection.md
  - Serving without Python: onnx.md
  - Coming from other libraries: migrating.md
  - Limits: limits.md
  - Benchmarks: benchmarks.md
  - API reference: api.md
  - The model file: format.md
  - Learned priors: priors.md
  - Architecture: architecture.md
  - Changelog: changelog.md
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            # The estimators' parameter sections are added when they are imported.
            force_inspection: true
            inherited_members: true
            filters: ["!^_", "!^set_.*_request$", "!^get_metadata_routing$"]
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
