"""Prints the licence texts of the crates in the named package, from `cargo metadata` on stdin."""

import json
import sys
from collections import defaultdict
from pathlib import Path

PREFIXES = ("licen", "copying", "copyright", "notice", "unlicense")


def main() -> None:
    metadata = json.load(sys.stdin)
    packages = {package["id"]: package for package in metadata["packages"]}
    nodes = {node["id"]: node for node in metadata["resolve"]["nodes"]}
    linked: set[str] = set()
    waiting = [key for key, package in packages.items() if package["name"] == sys.argv[1]]
    while waiting:
        for dependency in nodes[waiting.pop()]["deps"]:
            is_linked = any(use["kind"] is None for use in dependency["dep_kinds"])
            if is_linked and dependency["pkg"] not in linked:
                linked.add(dependency["pkg"])
                waiting.append(dependency["pkg"])

    users: defaultdict[str, list[str]] = defaultdict(list)
    foreign = linked - set(metadata["workspace_members"])
    for package in sorted((packages[key] for key in foreign), key=lambda it: str(it["id"])):
        name = f"{package['name']} {package['version']}"
        # Those further down belong to the C libraries that a crate builds.
        files = sorted(Path(package["manifest_path"]).parent.rglob("*"))
        notices = [it for it in files if it.name.lower().startswith(PREFIXES) and it.is_file()]
        texts = [notice.read_text(errors="replace").strip() for notice in notices]
        for text in dict.fromkeys(texts or [f"Licence: {package['license']}"]):
            users[text].append(name)
    for text, names in users.items():
        print(f"\n==== {', '.join(names)}\n\n{text}")


main()
