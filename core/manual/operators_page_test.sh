#!/bin/bash
set -euo pipefail
"$1" | diff -u "$2" - && exit
echo "docs/operators.md is stale. Run: ./bazelw run //core/manual:operators_page > docs/operators.md"
exit 1
