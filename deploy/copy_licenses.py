"""copy_licenses.py DIR LIBRARY...: collects the licences of the conda packages that own these libraries."""

import json
import os
import shutil
import sys
from pathlib import Path


def main(out: Path, libraries: list[str]) -> None:
    prefix = Path(os.environ["CONDA_PREFIX"]).resolve()
    wanted = {str(Path(library).resolve().relative_to(prefix)) for library in libraries}
    out.mkdir(parents=True)
    lines = []
    for record in sorted(prefix.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if wanted.isdisjoint(package["files"]):
            continue
        lines.append(f"{package['name']} {package['version']}: {package.get('license', 'see its folder')}\n")
        texts = Path(package.get("extracted_package_dir") or package["link"]["source"], "info/licenses")
        # They are gone once conda's package cache has been cleaned.
        if texts.is_dir():
            shutil.copytree(texts, out / package["name"])
    (out / "packages.txt").write_text("".join(lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
