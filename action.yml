name: Set up nonic
description: Puts nonic, an RDMA device made of software, on the PATH of a Linux runner.
runs:
  using: composite
  steps:
    - name: Build and install nonic
      shell: bash
      run: '"$GITHUB_ACTION_PATH/packaging/github-action"'
