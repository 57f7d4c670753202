name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  source:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: "3.11"
      - name: Check lint, types and packaging
        run: bash .ci/run source

  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
        python: ["3.11", "3.14"]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade tests run the last release, from the history.
      - uses: astral-sh/setup-uv@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      # With it, .ci/system_programs.sh fetches SeaweedFS from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        if: runner.os == 'Linux'
        with:
          init-shell: none
      # The Linux and macOS images come with Google Chrome, which the browser tests take for Chromium.
      - name: Install PostgreSQL, PgBouncer, nginx and tmux
        if: runner.os == 'Linux'
        run: |
          sudo apt-get update -qq
          sudo apt-get install -y -qq --no-install-recommends postgresql pgbouncer nginx-light tmux
          google-chrome --version
      - name: Install PostgreSQL, PgBouncer, SeaweedFS and tmux, and put Chrome on the PATH
        if: runner.os == 'macOS'
        run: |
          brew install postgresql@17 pgbouncer seaweedfs tmux
          echo "$(brew --prefix postgresql@17)/bin" >> "$GITHUB_PATH"
          mkdir "$RUNNER_TEMP/bin"
          cat > "$RUNNER_TEMP/bin/google-chrome" <<'END'
          #!/bin/sh
          exec "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome" "$@"
          END
          chmod +x "$RUNNER_TEMP/bin/google-chrome"
          "$RUNNER_TEMP/bin/google-chrome" --version
          echo "$RUNNER_TEMP/bin" >> "$GITHUB_PATH"
      - name: Run every test
        if: runner.os != 'Windows'
        run: bash .ci/run tests
      # PostgreSQL will not run as the runner's administrator. Without CI, a test whose program is missing
      # is skipped and listed instead of failing.
      - name: Run the tests that need no PostgreSQL, SeaweedFS, browser or real host
        if: runner.os == 'Windows'
        run: env -u CI bash .ci/run tests
        shell: bash
