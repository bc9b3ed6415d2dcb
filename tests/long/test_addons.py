"""Add-ons on a cluster whose pod network is the first of them."""

import shutil

from tests.lab.harness import running_lab
from tests.unit.addon_samples import write, write_chart

NETWORK = r"""
apiVersion: v1
kind: ServiceAccount
metadata: {name: tiny-net}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: tiny-net}
rules: [{apiGroups: [""], resources: [nodes], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: tiny-net}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: tiny-net}
subjects: [{kind: ServiceAccount, name: tiny-net, namespace: kube-system}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: tiny-net}
data:
  run: |
    token=$(cat /var/run/secrets/kubernetes.io/serviceaccount/token)
    for name in cp1 w1; do
      range=
      until [ -n "$range" ]; do
        sleep 1
        node=$(printf 'GET /api/v1/nodes/%s HTTP/1.0\r\nAuthorization: Bearer %s\r\n\r\n' $name "$token" |
          timeout 5 ssl_client 127.0.0.1:7443)
        printf '%s\n' "$node" | head -n 1
        range=$(printf '%s\n' "$node" | sed -n 's/.*"podCIDR":"\([^"]*\)".*/\1/p')
      done
      address=$(printf '%s\n' "$node" | sed -n 's/.*"type":"InternalIP","address":"\([^"]*\)".*/\1/p')
      if [ $name = "$NODE" ]; then own=$range; else ip route replace $range via $address || exit; fi
    done
    cat >/net.d/draft <<END
    {"cniVersion": "1.0.0", "name": "tiny", "plugins": [{"type": "bridge", "bridge": "cni0", "isDefaultGateway": true,
     "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "$own", "dataDir": "/run/cni/networks"}}]}
    END
    mv /net.d/draft /net.d/10-tiny.conflist
    touch /tmp/ready
    exec sleep 100000
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: tiny-net}
spec:
  selector: {matchLabels: {app: tiny-net}}
  template:
    metadata: {labels: {app: tiny-net}}
    spec:
      hostNetwork: true
      serviceAccountName: tiny-net
      tolerations: [{operator: Exists}]
      terminationGracePeriodSeconds: 0
      containers:
        - name: net
          image: keelwright.local/probe:1
          command: [sh, /script/run]
          env: [{name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}]
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          readinessProbe: {exec: {command: [cat, /tmp/ready]}, periodSeconds: 1, timeoutSeconds: 5}
          volumeMounts: [{name: script, mountPath: /script}, {name: config, mountPath: /net.d}]
      volumes:
        - {name: script, configMap: {name: tiny-net}}
        - {name: config, hostPath: {path: /etc/cni/net.d, type: DirectoryOrCreate}}
"""
# It serves at once, and is ready only when it has reached the Service that it awaits.
SERVER = """\
apiVersion: v1
kind: Service
metadata: {name: "{{ .Release.Name }}"}
spec:
  clusterIP: 10.96.1.{{ .Values.number }}
  publishNotReadyAddresses: true
  selector: {app: "{{ .Release.Name }}"}
  ports: [{port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: "{{ .Release.Name }}"}
spec:
  selector: {matchLabels: {app: "{{ .Release.Name }}"}}
  template:
    metadata: {labels: {app: "{{ .Release.Name }}"}}
    spec:
      terminationGracePeriodSeconds: 0
      containers:
        - name: server
          image: keelwright.local/probe:1
          command:
            - sh
            - -c
            - |
              echo here >/tmp/index.html; httpd -p 8080 -h /tmp; sleep 3
              {{- if .Values.awaits }}
              until timeout 2 wget -qO- http://10.96.1.{{ .Values.awaits }}:8080; do sleep 1; done
              {{- end }}
              touch /tmp/ready; exec sleep 100000
          readinessProbe: {exec: {command: [cat, /tmp/ready]}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: "{{ .Release.Name }}"}
data: {verdict: "{{ .Values.verdict }}"}
"""
CHECK = """\
apiVersion: v1
kind: Pod
metadata:
  name: "{{ .Release.Name }}-check"
  annotations: {helm.sh/hook: test, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
spec:
  restartPolicy: Never
  terminationGracePeriodSeconds: 0
  containers:
    - name: check
      image: keelwright.local/probe:1
      command: [sh, -c, "echo the verdict is {{ .Values.verdict }}; [ {{ .Values.verdict }} = good ]"]
"""


def server(name, number, *, test=False, **values):
    values = {"number": number, "verdict": "good", **values}
    chart = {"chart": {"path": "server"}, "values": values, "test": test}
    return {"name": name, "namespace": "apps", "timeoutSeconds": 120, **chart}


def addons(verdict="good", *later):
    network = {"name": "tiny-net", "manifests": ["network.yaml"], "timeoutSeconds": 120}
    row = [server("first", 1), server("second", 2, test=True, verdict=verdict)]
    return [
        {"name": "network", "items": [network]},
        {"name": "row", "sequenced": True, "items": row},
        # Neither becomes ready unless both run.
        {"name": "pair", "items": [server("left", 3, awaits=4), server("right", 4, awaits=3), *later]},
    ]


def pods(lab):
    listed = lab.get("pods", "-n", "apps", "-l", "app")["items"]
    return {pod["metadata"]["labels"]["app"]: pod for pod in listed}


def ready_since(pod):
    (ready,) = (each for each in pod["status"]["conditions"] if each["type"] == "Ready")
    assert ready["status"] == "True"
    return ready["lastTransitionTime"]


def touched(outcome):
    return [(step["action"], step["subject"]) for step in outcome["steps"] if step["action"].endswith("-addon")]


def test_add_ons_bring_the_network_keep_their_order_and_are_rolled_back_and_removed():
    with running_lab("test-addons", "--control-planes", "1", "--hosts-only") as lab:
        write(lab.folder, {"network.yaml": NETWORK})
        write_chart(lab.folder / "server", server=SERVER, check=CHECK)
        with lab.editing() as spec:
            spec["network"] = {**spec.get("network", {}), "cni": "none"}
            spec["addons"] = addons()
        created = lab.apply()
        assert {check["name"]: check["outcome"] for check in created["checks"]}["dns"] == "passed"
        # For its kubeconfig.
        lab.up()

        first = pods(lab)
        made = {name: pod["metadata"]["creationTimestamp"] for name, pod in first.items()}
        assert made["first"] < ready_since(first["first"]) <= made["second"]
        assert ready_since(first["second"]) <= min(made["left"], made["right"])
        assert max(made["left"], made["right"]) <= min(ready_since(first["left"]), ready_since(first["right"]))

        colleague = lab.folder / "elsewhere"
        shutil.copytree(lab.folder / "server", colleague / "server")
        write(colleague, {"network.yaml": NETWORK})
        lab.file.with_name("colleague.yaml").write_text(
            lab.file.read_text()
            .replace("path: server", "path: elsewhere/server")
            .replace("network.yaml", "elsewhere/network.yaml")
        )
        assert lab.json("plan", "-f", "colleague.yaml")["steps"] == lab.apply()["steps"] == []

        with lab.editing() as spec:
            spec["addons"] = addons("bad", server("later", 5))
        output = lab.apply(code=1)["error"]["message"]
        for words in ("second-check is Failed", "event: Started", "the verdict is bad", "rolled back to revision 1"):
            assert words in output, output
        assert lab.get("configmap", "-n", "apps", "second")["data"] == {"verdict": "good"}
        assert {name: pod["metadata"]["uid"] for name, pod in pods(lab).items()} == {
            name: pod["metadata"]["uid"] for name, pod in first.items()
        }
        findings = [finding["message"] for finding in lab.status()["findings"] if finding["code"] == "addon"]
        assert [finding.split(": ")[:2] for finding in findings] == [
            ["the add-on second", "it failed"],
            ["the add-on later", "it is missing"],
        ]

        with lab.editing() as spec:
            spec["addons"] = addons()[:2]
        assert lab.run("apply", code=None).returncode in (2, 3)
        assert "--allow-remove addon/left" in lab.apply(code=3)["error"]["remedy"]
        consent = ("--allow-remove=addon/left", "--allow-remove=addon/right")
        assert touched(lab.apply(*consent)) == [("remove-addon", "right"), ("remove-addon", "left")]
        assert [each["metadata"]["name"] for each in lab.get("deployments", "-n", "apps")["items"]] == [
            "first",
            "second",
        ]

        shutil.rmtree(lab.folder / "server")
        assert sorted(touched(lab.json("rollback", "--yes"))) == [("apply-addon", "left"), ("apply-addon", "right")]
        assert lab.status()["healthy"]
