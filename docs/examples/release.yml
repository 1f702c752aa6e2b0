# .github/workflows/release.yml. docs/release.md says what to set up first.
name: release

on:
  schedule:
    - cron: "0 3 * * 1"
  workflow_dispatch:
    inputs:
      part:
        description: 1 moves the LLVM pin first. Later parts go on with the same commit.
        default: "1"

concurrency: release

# Naming the shell turns pipefail on.
defaults:
  run:
    shell: bash

permissions:
  actions: write
  contents: write

env:
  PART: ${{ inputs.part || '1' }}
  CACHE: ${{ vars.CACHE_URL }}

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 360
    steps:
      - uses: actions/checkout@v4

      - name: Install cairn
        env:
          REPOSITORY: ${{ vars.CAIRN_REPOSITORY }}
          COMMIT: ${{ vars.CAIRN_COMMIT }}
          MIRROR: ${{ vars.DEBIAN_MIRROR }}
          SIGNING_KEY: ${{ secrets.SIGNING_KEY }}
        run: |
          cargo install --locked --git "$REPOSITORY" --rev "$COMMIT"
          # Optional: without user namespaces, cairn takes its Landlock sandbox.
          sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
          mkdir -p ~/.config/cairn
          (umask 077 && echo "$SIGNING_KEY" >~/.config/cairn/key)
          cat >~/.config/cairn/config.toml <<END
          mirrors = ["$MIRROR"]
          caches = ["$CACHE"]
          signing-key = "key"
          END

      - name: Move the LLVM pin
        if: env.PART == '1'
        run: |
          cairn lock --update llvm | tee "$RUNNER_TEMP/moved"
          if ! git diff --quiet cairn.lock; then
            git -c user.name=release -c user.email=release@example.org commit --file "$RUNNER_TEMP/moved" cairn.lock
            git push
          fi

      - name: Build and publish
        env:
          GH_TOKEN: ${{ github.token }}
          AWS_ACCESS_KEY_ID: ${{ secrets.AWS_ACCESS_KEY_ID }}
          AWS_SECRET_ACCESS_KEY: ${{ secrets.AWS_SECRET_ACCESS_KEY }}
        run: |
          # From the commit and not the clock, so that every part builds the same thing.
          label=$(git log -1 --format=%cs)
          if gh release view "$label" >/dev/null 2>&1; then exit 0; fi

          status=0
          cairn build clang-release clang-symbols -D "release=$label" \
            --push "$CACHE" --steps --deadline 5h15m --max-disk 13G || status=$?
          if [ "$status" = 75 ] && [ "$PART" -lt 5 ]; then
            exec gh workflow run release.yml --ref "$GITHUB_REF_NAME" --field "part=$((PART + 1))"
          fi
          [ "$status" = 0 ] || exit "$status"

          cairn bundle clang-release assets -D "release=$label"
          tar --create --zstd --file assets/symbols.tar.zst --directory result-2/ .
          gh release create "$label" --target "$(git rev-parse HEAD)" --notes-file result/*.txt result/* assets/*
