# Copy this to .github/workflows/. Replace OWNER and REF by where you get nonic, and its version.
name: RDMA tests
on: [push, pull_request]
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    strategy:
      matrix:
        include:
          - options: --check
          - options: --check --fault drop=1%,seed=1
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/nonic@REF
      - run: make
      - run: nonic run ${{ matrix.options }} -- make test
