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
  - Jobs:
      - A click model from a log: clicks.md
      - A Kaggle entry: kaggle.md
      - A recommender: recommending.md
      - Search: search.md
      - Serving and daily updates: serving.md
  - Look-up:
      - API reference: api.md
      - The most accurate model: boosting.md
      - Choosing a model: models.md
      - Rankers: ranking.md
      - How columns are read: columns.md
      - Histories: histories.md
      - Validation: validation.md
      - Weights, rates, counts and offsets: weights.md
      - Tuning: tuning.md
      - Streams: streaming.md
      - Training on Dask: dask.md
      - Inspection: inspection.md
      - How sure the model is: uncertainty.md
      - Serving without Python: onnx.md
      - Coming from other libraries: migrating.md
      - Limits: limits.md
  - Project:
      - Benchmarks: benchmarks.md
      - Learned priors: priors.md
      - The model file: format.md
      - Architecture: architecture.md
      - Changelog: changelog.md
