site_name: explirt
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  anchors: warn
hooks: [.mkdocs_hooks.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            # Types stand in the docstrings, and closely related parameters share a line there.
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            # The second pattern hides what the parts of a model call on each other.
            filters:
              - "!^_"
              - "!^(arranged?|crossed_effects|design|is_density|item_view|latent_population|latent_scale|likelihood|of|on|person_scores|posterior_rule|problems|sample|use_covariance|warn_of_problems)$"
nav:
  - Home: index.md
  - Start:
      - Getting started: getting-started.md
      - From R and Stata: from-r.md
  - Mixed and item response models:
      - Formulas: formulas.md
      - Bifactor models: bifactor.md
      - Reading and comparing fits: results.md
      - Standard errors and intervals: uncertainty.md
      - Prediction: prediction.md
      - Scores: scores.md
      - Model fit: model-fit.md
      - Groups: groups.md
      - Differential item functioning: dif.md
      - Plausible values: plausible-values.md
      - Item response trees: item-trees.md
      - Simulation: simulation.md
      - Plots: plots.md
      - Saving fits: saving.md
  - Other models:
      - Conditional Rasch analysis: conditional-rasch.md
      - Mokken scale analysis: mokken.md
      - Diagnostic classification: diagnostic-models.md
  - Reference:
      - API reference: api.md
      - Estimation: estimation.md
      - Performance: performance.md
      - Validation: validation.md
      - Limits: limits.md
      - Architecture: architecture.md
      - Contributing: contributing.md
