#!/bin/bash
set -euo pipefail
"$1" | diff -u "$2" - && "$1" names | diff -u "$3" - && exit
echo "A generated file is stale. Run tools/generate."
exit 1
