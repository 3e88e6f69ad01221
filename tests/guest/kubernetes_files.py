"""kubernetes_files.py FOLDER < RENDERED_BASE: packs FOLDER's two images, and writes the guest's static pods."""
import hashlib
import io
import json
import pathlib
import sys
import tarfile

import yaml

folder = pathlib.Path(sys.argv[1])


def pack_image(name, tag, entry_point):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(folder / name, ".")
    config = {"architecture": "amd64", "os": "linux", "config": {"Entrypoint": entry_point},
              "rootfs": {"type": "layers", "diff_ids": ["sha256:" + hashlib.sha256(layer.getvalue()).hexdigest()]}}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": ["layer.tar"]}]
    with tarfile.open(folder / f"{name}.tar", "w") as archive:
        for path, content in (("layer.tar", layer.getvalue()), ("config.json", json.dumps(config).encode()),
                              ("manifest.json", json.dumps(manifest).encode())):
            member = tarfile.TarInfo(path)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


# The guest has no API server and no network plugin, so the kubelet itself lists the pods.
pod = next(one for one in yaml.safe_load_all(sys.stdin) if one["kind"] == "DaemonSet")["spec"]["template"]
del pod["spec"]["serviceAccountName"]
agent = pod["spec"]["containers"][0]
agent["args"] = [word for word in agent["args"] if not word.startswith("--pods-url")] + [
    "--pods-url=http://127.0.0.1:10255/pods", "--pod-label=team", "--interval=5s", "--max-overhead=100"]
agent["env"][0]["value"] = "http://127.0.0.1:4040"
pod["metadata"]["name"] = "pmuagent"
shop = {"metadata": {"name": "shop", "namespace": "store", "labels": {"team": "pay"}},
        "spec": {"containers": [{"name": "till", "image": "localhost/shop:7", "resources": {"limits": {"cpu": "200m"}},
                                 "command": ["/workload", "plain", "99999000"],
                                 "securityContext": {"runAsUser": 1000}}]}}
(folder / "pods").mkdir()
for one in pod, shop:
    one["spec"]["hostNetwork"] = True
    (folder / "pods" / one["metadata"]["name"]).write_text(json.dumps({"apiVersion": "v1", "kind": "Pod", **one}))
pack_image("agent", agent["image"], ["/usr/bin/pmuagent"])
pack_image("shop", "localhost/shop:7", ["/busybox", "sleep", "99999"])
