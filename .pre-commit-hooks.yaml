- id: numlens
  name: numlens lint
  description: Find what makes two runs of PyTorch code differ.
  entry: numlens lint --tracked
  language: python
  types_or: [python, jupyter]
  # Seeds, callers and constants cross files, so the whole project is linted. Unchanged files
  # come from the cache.
  pass_filenames: false
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
