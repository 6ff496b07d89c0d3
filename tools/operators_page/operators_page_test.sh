#!/bin/bash
set -euo pipefail
"$1" | diff -u "$2" - && exit
echo "A generated file is stale. Run tools/generate."
exit 1
