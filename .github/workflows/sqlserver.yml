name: SQL Server

on:
  workflow_dispatch:
  push:
    branches: [main]
    paths: [src/**, e2e/**, Cargo.lock]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  real-server:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version-file: .python-version
      - run: rustup toolchain install 1.100 --profile minimal && rustup default 1.100
      - run: docker compose --file e2e/sqlserver.compose.yaml up --detach
      - run: make test-sqlserver SQLSERVER='Server=127.0.0.1,1433;User Id=sa;Password=Throwaway-1'
      - if: failure()
        run: docker compose --file e2e/sqlserver.compose.yaml logs --tail 200
