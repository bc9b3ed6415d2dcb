"""A stand-in for Compute Engine. An operation takes effect only when it finishes, some calls later."""

import base64
import itertools
import json
import re
import uuid
from ipaddress import IPv4Address, IPv4Network
from urllib.parse import parse_qsl, urlsplit

from tests.clouds import discovery, gce_catalog
from tests.clouds.gce_catalog import IMAGES, REGION, ROOT, SERIES, ZONES, metadata_of, series_of
from tests.clouds.weather import Server

BASE = "https://www.googleapis.com/compute/v1/"
PAGE = 3
_LABEL = re.compile("[-a-z0-9_]{0,63}")
_NOT_LINKS = ("selfLink", "zone", "description", "metadata", "users")


class RefusalError(Exception):
    def __init__(self, status, reason, message):
        self.status, self.reason, self.message = status, reason, message


def _missing(path):
    return RefusalError(404, "notFound", f"The resource '{path}' was not found")


def _invalid(message):
    return RefusalError(400, "invalid", message)


def _unavailable():
    return RefusalError(503, "backendError", "Internal error. Please try again")


def _violated(constraint):
    return RefusalError(412, "conditionNotMet", f"Constraint constraints/compute.{constraint} violated for project 1.")


def _zone(path):
    return path.partition("zones/")[2].partition("/")[0]


def _matches(thing, expression):
    if label := re.fullmatch(r'labels\.([-\w]+) = "(.*)"', expression):
        return thing.get("labels", {}).get(label[1]) == label[2]
    field, pattern = re.fullmatch(r'(\w+) eq "(.*)"', expression).groups()
    return re.fullmatch(pattern, thing[field])


def _kind(path):
    return path.split("/")[-2]


def _links(value):
    """The paths of the resources that a body names."""
    if isinstance(value, dict):
        return [link for key, item in value.items() if key not in _NOT_LINKS for link in _links(item)]
    if isinstance(value, list):
        return [link for item in value for link in _links(item)]
    path = value.removeprefix(BASE) if isinstance(value, str) else ""
    is_offer = re.search("/(machineTypes|diskTypes|images)/", path)
    return [path] if path.startswith("projects/") and not is_offer else []


class Gce(Server):
    machine_types, images = ("e2-standard-2", "e2-standard-4"), IMAGES

    def __init__(self, backing, subnet=IPv4Network("10.0.0.0/24")):  # noqa: B008
        super().__init__()
        self.backing, self.things, self.endpoints, self.offered = backing, {}, {}, gce_catalog.offered()
        # Zones of any region that are down. An aggregated list then names them, or else fails as a whole.
        self.silent_zones, self.lists_partially = [], True
        # Zones that answer no call of their own, while the aggregated lists still show what is in them.
        self.failing_zones = []
        self.project_metadata, self.constraints, self.accounts = {}, set(), {gce_catalog.ACCOUNT}
        self.quotas, self.sold_out_zones = {"CPUS": 100, "N2_CPUS": 100}, set()
        # A detached endpoint is listed as DRAINING for this many calls.
        self.calls_to_drain, self._draining = 0, []
        self._operations, self._by_request, self._due, self._numbers = {}, {}, [], itertools.count(1)
        network = f"{ROOT}/global/networks/main"
        self._put(network, {})
        for name, span, purpose in (("a", subnet, "PRIVATE"), ("proxies", "10.129.0.0/23", "REGIONAL_MANAGED_PROXY")):
            described = {"network": BASE + network, "ipCidrRange": str(span), "purpose": purpose}
            self._put(f"{ROOT}/regions/{REGION}/subnetworks/{name}", described)
        self._given = set(self.things)

    def settings(self):
        place = {"type": "gce", "project": "shop-test", "region": REGION, "zones": list(ZONES), "network": "main"}
        return place | {"image": IMAGES[0], "machineType": self.machine_types[0]}

    def environment(self, folder):
        token = {"token": "dummy", "expiry": "2999-01-01T00:00:00Z", "refresh_token": "dummy"}
        account = {"type": "authorized_user", "client_id": "dummy", "client_secret": "dummy", **token}
        (folder / "google.json").write_text(json.dumps(account))
        return {
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE": f"{self.url}/compute/v1/",
            "CLOUDSDK_API_ENDPOINT_OVERRIDES_IAM": f"{self.url}/iam/",
            "GOOGLE_APPLICATION_CREDENTIALS": str(folder / "google.json"),
            "GOOGLE_CLOUD_PROJECT": "shop-test",
            "NO_GCE_CHECK": "true",
        }

    def inventory(self):
        """The kind and the id of all that has been made, once the operations under way have finished."""
        with self.lock:
            self._finish(everything=True)
            return sorted((_kind(path), each["id"]) for path, each in self.things.items() if path not in self._given)

    def of_host(self, host):
        found = {}
        for path, each in self.things.items():
            noted = json.loads(each.get("description", "{}")) | each.get("labels", {})
            if noted.get("keelwright-host") == host and _kind(path) != "routes":
                kind = {"disks": "disk", "instances": "instance"}.get(_kind(path)) or each["addressType"].lower()
                found[kind] = each["id"]
        return found

    def zone_of(self, host):
        return next(
            path.split("/")[3] for path, each in self.things.items() if each["id"] == self.of_host(host)["disk"]
        )

    def terminate(self, host):
        self._delete(self._instance_of(host))

    def stop(self, host):
        self.things[self._instance_of(host)]["status"] = "TERMINATED"

    def instance(self, host):
        return self.things[self._instance_of(host)]

    def ways_in(self, host):
        return gce_catalog.ways_in(self.project_metadata, self.instance(host))

    def _instance_of(self, host):
        return next(path for path, each in self.things.items() if each["id"] == self.of_host(host)["instance"])

    def answer(self, verb, target, headers, raw):
        url = urlsplit(target)
        if account := re.fullmatch("/iam/v1/projects/-/serviceAccounts/(.*):testIamPermissions", url.path):
            request = discovery.document("iam")["schemas"]["TestIamPermissionsRequest"]
            self.errors += discovery.faults(request, json.loads(raw), "request")
            return 200, raw if account[1] in self.accounts else b"{}"
        path, query = url.path.removeprefix("/compute/v1/"), dict(parse_qsl(url.query))
        method, named = discovery.method_for(verb, path)
        body, call = json.loads(raw) if raw else None, method["id"].removeprefix("compute.")
        self.errors += discovery.request_faults(method, named | query, body)
        assert headers["Authorization"] == "Bearer dummy"
        is_change = verb != "GET" and not call.endswith("listNetworkEndpoints")
        trouble = self.weather.trouble(call, is_change)
        if trouble == "dead":
            return None
        self._finish()
        try:
            if trouble == "throttled":
                raise RefusalError(403, "rateLimitExceeded", "Rate Limit Exceeded")
            if trouble == "broken" or _zone(path) in (*self.silent_zones, *self.failing_zones):
                raise _unavailable()
            if trouble == "denied":
                raise RefusalError(403, "forbidden", f"Required 'compute.{call}' permission for '{path}'")
            reply = self._begin(verb, path, query, body, trouble) if is_change else self._read(path, query)
        except RefusalError as no:
            error = {"code": no.status, "message": no.message, "errors": [{"reason": no.reason}]}
            return None if trouble == "lost" else (no.status, json.dumps({"error": error}).encode())
        self.errors += discovery.faults(method["response"], reply, f"the reply to {call}")
        return None if trouble == "lost" else (200, json.dumps(reply).encode())

    def _read(self, path, query):
        parent, _, last = path.rpartition("/")
        if _kind(path) == "operations":
            return self._operations[path]
        if path == f"{ROOT}/regions/{REGION}":
            quotas = [{"metric": each, "limit": most, "usage": self._usage(each)} for each, most in self.quotas.items()]
            return {"zones": [f"{BASE}{ROOT}/zones/{zone}" for zone in ZONES], "quotas": quotas}
        if path in self.offered:
            return self.offered[path]
        if last == "serialPort":
            return {"contents": self.backing.console(self._get(parent)["id"])}
        if last == "listNetworkEndpoints":
            self._get(parent)
            return self._page([self._with_health(each) for each in self.endpoints[parent]], query)
        if not re.fullmatch(r"projects/[^/]+/(global|aggregated|(regions|zones)/[^/]+)", parent):
            return self._get(path)
        is_aggregated = parent.endswith("aggregated")
        if is_aggregated and self.silent_zones and not self.lists_partially:
            raise _unavailable()
        found = [
            each
            for at, each in sorted(self.things.items())
            if _kind(at) == last and (is_aggregated or at.startswith(path)) and _zone(at) not in self.silent_zones
            if _matches(each, query.get("filter", 'name eq ".*"'))
        ]
        page = self._page(found, query)
        if is_aggregated:
            scopes = {f"zones/{zone}": {"warning": {"code": "UNREACHABLE"}} for zone in self.silent_zones}
            for each in page.get("items", ()):
                scopes.setdefault("zones/" + each["zone"].rpartition("/")[2], {}).setdefault(last, []).append(each)
            page["items"] = scopes
            page |= {"unreachables": [f"zones/{zone}" for zone in self.silent_zones]} if self.silent_zones else {}
        return page

    def _page(self, items, query):
        """A token names the last item, so that what changes between two pages hides no other."""
        keyed = sorted((each.get("selfLink") or json.dumps(each["networkEndpoint"]), each) for each in items)
        rest = [(key, each) for key, each in keyed if key > query.get("pageToken", "")]
        page = {"items": [each for _, each in rest[:PAGE]]} if rest else {}
        return page | ({"nextPageToken": rest[PAGE - 1][0]} if len(rest) > PAGE else {})

    def _with_health(self, endpoint):
        state = "HEALTHY" if self.backing.is_healthy(endpoint["ipAddress"], endpoint["port"]) else "UNHEALTHY"
        state = "DRAINING" if endpoint in self._draining else state
        return {"networkEndpoint": endpoint, "healths": [{"healthState": state}]}

    def _usage(self, metric):
        running = (each for at, each in self.things.items() if _kind(at) == "instances" and each["status"] == "RUNNING")
        return sum(self.offered[e["machineType"]]["guestCpus"] for e in running if SERIES[series_of(e)][2] == metric)

    def _require_allowed(self, body):
        if "vmCanIpForward" in self.constraints and body.get("canIpForward"):
            raise _violated("vmCanIpForward")
        turned_off = {"key": "enable-oslogin", "value": "FALSE"} in body.get("metadata", body).get("items", ())
        if "requireOsLogin" in self.constraints and turned_off:
            raise _violated("requireOsLogin")

    def _begin(self, verb, path, query, body, trouble):
        assert uuid.UUID(query["requestId"]).int
        if known := self._by_request.get(query["requestId"]):
            return known
        if verb == "POST" and body and body.get("name") and f"{path}/{body['name']}" in self.things:
            raise RefusalError(409, "alreadyExists", f"The resource '{path}/{body['name']}' already exists")
        self._require_allowed(body or {})
        drained = body["networkEndpoints"] if path.endswith("detachNetworkEndpoints") else []
        self._draining += drained
        scope = re.match(r"projects/[^/]+/(global|(regions|zones)/[^/]+)", path)[0]
        name = f"operation-{next(self._numbers)}"
        operation = {"name": name, "status": "RUNNING", "selfLink": f"{BASE}{scope}/operations/{name}"}
        self._operations[f"{scope}/operations/{name}"] = self._by_request[query["requestId"]] = operation

        def finish():
            operation["status"] = "DONE"
            self._draining = [each for each in self._draining if each not in drained]
            try:
                if trouble == "quota":
                    raise RefusalError(403, "QUOTA_EXCEEDED", "Quota 'CPUS' exceeded.  Limit: 8.0 in region")
                if trouble == "failed":
                    raise RefusalError(503, "INTERNAL_ERROR", "Internal error")
                self._change(verb, path, body)
            except RefusalError as no:
                operation["httpErrorStatusCode"] = no.status
                operation["error"] = {"errors": [{"code": no.reason, "message": no.message}]}

        self._due.append((self.weather.delay() + self.calls_to_drain * bool(drained), finish))
        return operation

    def _finish(self, everything=False):
        """In the order in which they were begun."""
        while self._due and (everything or self._due[0][0] <= self.weather.now):
            self._due.pop(0)[1]()
            self._wire()

    def _change(self, verb, path, body):
        parent, _, last = path.rpartition("/")
        for link in _links(body):
            self._get(link)
        labels = (body or {}).get("labels", {})
        if not all(map(_LABEL.fullmatch, (*labels, *labels.values()))):
            raise _invalid(f"Invalid labels {labels}")
        if verb == "DELETE":
            self._delete(path)
        elif verb in ("PUT", "PATCH"):
            thing = self._get(path)
            self._require_fresh(thing.get("fingerprint"), body.get("fingerprint"))
            thing.update(body | ({"fingerprint": self._fingerprint()} if "fingerprint" in thing else {}))
        elif last == "setLabels":
            self._require_fresh(self._get(parent)["labelFingerprint"], body["labelFingerprint"])
            self.things[parent].update(labels=labels, labelFingerprint=self._fingerprint())
        elif last == "setMetadata":
            self._require_fresh(self._get(parent)["metadata"]["fingerprint"], body["fingerprint"])
            self.things[parent]["metadata"] = {"items": body["items"], "fingerprint": self._fingerprint()}
        elif last in ("stop", "start"):
            self._get(parent)["status"] = "TERMINATED" if last == "stop" else "RUNNING"
        elif last == "setTags":
            self._require_fresh(self._get(parent)["tags"]["fingerprint"], body["fingerprint"])
            self.things[parent]["tags"] = {"items": body["items"], "fingerprint": self._fingerprint()}
        elif last.endswith("NetworkEndpoints"):
            self._get(parent)
            (endpoint,) = body["networkEndpoints"]
            instance = self._get(f"{parent.rsplit('/', 2)[0]}/instances/{endpoint['instance']}")
            if instance["networkInterfaces"][0]["networkIP"] != endpoint["ipAddress"]:
                raise _invalid("The address is not the instance's")
            others = [each for each in self.endpoints[parent] if each != endpoint]
            self.endpoints[parent] = others + [endpoint] * last.startswith("attach")
        else:
            self._insert(f"{path}/{body['name']}", json.loads(json.dumps(body)))

    def _insert(self, path, thing):
        kind = _kind(path)
        if path in self.things:
            raise RefusalError(409, "RESOURCE_ALREADY_EXISTS", f"The resource '{path}' already exists")
        if "/zones/" in path and path.split("/")[3] not in ZONES:
            raise _invalid("Unknown zone")
        if kind == "addresses":
            self._reserve(thing)
        elif kind == "disks":
            self._offer(thing["type"])
            thing.update(status="READY", labelFingerprint=self._fingerprint())
        elif kind == "backendServices":
            thing["fingerprint"] = self._fingerprint()
        elif kind == "networkEndpointGroups":
            self.endpoints[path] = []
        elif kind == "forwardingRules":
            self._take(path, [self._address(thing["IPAddress"])])
        elif kind == "instances":
            return self._launch(path, thing)
        return self._put(path, thing)

    def _reserve(self, thing):
        thing["status"] = "RESERVED"
        if thing["addressType"] == "EXTERNAL":
            thing["address"] = f"203.0.113.{next(self._numbers) % 250}"
        elif IPv4Address(thing["address"]) not in IPv4Network(self._get(thing["subnetwork"])["ipCidrRange"]):
            raise _invalid("The address is outside the subnetwork")
        if thing["addressType"] == "INTERNAL" and any(
            e.get("address") == thing["address"] for e in self.things.values()
        ):
            raise _invalid(f"IP '{thing['address']}' is already being used by another resource")

    def _launch(self, path, thing):
        (interface,), (root, state) = thing["networkInterfaces"], thing["disks"]
        self._require_possible(path, thing, root["initializeParams"], self._get(state["source"]))
        if state["source"].split("/")[3] != path.split("/")[3]:
            raise _invalid("The disk is in another zone")
        assert root["boot"] and thing["canIpForward"]
        addresses = [interface["networkIP"], *(each["natIP"] for each in interface.get("accessConfigs", ()))]
        disk = self._get(state["source"])
        self._take(path, [disk, *map(self._address, addresses)])
        root["source"] = f"{path.rsplit('/', 2)[0]}/disks/{root['initializeParams'].get('diskName', thing['name'])}"
        self._put(root["source"], {"status": "READY", "users": [BASE + path]})
        del root["initializeParams"]
        thing.update(status="RUNNING", labelFingerprint=self._fingerprint())
        thing["tags"]["fingerprint"], thing["metadata"]["fingerprint"] = self._fingerprint(), self._fingerprint()
        self._put(path, thing)
        script = metadata_of(thing)["startup-script"]
        self.backing.launch(thing["id"], thing["labels"]["keelwright-host"], interface["networkIP"], script)
        self.backing.attach(thing["id"], disk["id"], f"/dev/disk/by-id/google-{state['deviceName']}")

    def _require_possible(self, path, thing, root, disk):
        machine, image = self._offer(thing["machineType"]), self._offer(root["sourceImage"])
        _, disk_types, metric = SERIES[series_of(thing)]
        for kind in (each.rpartition("/")[2] for each in (root["diskType"], disk["type"])):
            if kind not in disk_types:
                name = thing["machineType"].rpartition("/")[2]
                raise RefusalError(
                    400, "UNSUPPORTED_OPERATION", f"{kind} disk type cannot be used by {name} machine type"
                )
        if image.get("deprecated", {}).get("state") in ("OBSOLETE", "DELETED"):
            raise _invalid(f"The resource '{root['sourceImage']}' is obsolete")
        if image["architecture"] != machine["architecture"] or int(image["diskSizeGb"]) > int(root["diskSizeGb"]):
            raise _invalid("The boot disk does not fit the image or the machine type")
        if series_of(thing) == "g2" and thing.get("scheduling", {}).get("onHostMaintenance") != "TERMINATE":
            raise _invalid("Instances with guest accelerators do not support live migration")
        if not {each["email"] for each in thing.get("serviceAccounts", ())} <= self.accounts:
            raise RefusalError(400, "SERVICE_ACCOUNT_ACCESS_DENIED", "The user does not have access to the account")
        if metric in self.quotas and self._usage(metric) + machine["guestCpus"] > self.quotas[metric]:
            raise RefusalError(403, "QUOTA_EXCEEDED", f"Quota '{metric}' exceeded.  Limit: {self.quotas[metric]}")
        if _zone(path) in self.sold_out_zones:
            raise RefusalError(503, "ZONE_RESOURCE_POOL_EXHAUSTED", f"The zone '{_zone(path)}' lacks the resources")

    def _offer(self, path):
        if path not in self.offered:
            raise _missing(path)
        return self.offered[path]

    def _take(self, path, things):
        for each in (each for each in things if each.get("users")):
            raise RefusalError(400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", f"{each['name']} is already being used")
        for each in things:
            each.update(users=[BASE + path], status="IN_USE" if "address" in each else "READY")

    def _delete(self, path):
        thing = self._get(path)
        if thing.get("deletionProtection"):
            raise _invalid("Resource cannot be deleted if it's protected against deletion")
        if thing.get("users") or any(path in _links(each) for each in self.things.values()):
            raise RefusalError(400, "RESOURCE_IN_USE_BY_ANOTHER_RESOURCE", f"{path} is already being used")
        del self.things[path]
        for each in self.things.values():
            if each.get("users") == [BASE + path]:
                del each["users"]
                each["status"] = "RESERVED" if "address" in each else "READY"
        if _kind(path) == "disks":
            self.backing.delete_disk(thing["id"])
        if _kind(path) == "instances":
            self.backing.terminate(thing["id"])
            for group, listed in self.endpoints.items():
                self.endpoints[group] = [each for each in listed if each["instance"] != thing["name"]]
            for disk in (disk for disk in thing["disks"] if disk["autoDelete"]):
                self._delete(disk["source"])

    def _wire(self):
        routes = {e["destRange"]: e["nextHopIp"] for at, e in self.things.items() if _kind(at) == "routes"}
        listeners = {}
        for rule in (each for at, each in self.things.items() if _kind(at) == "forwardingRules"):
            groups = [each["group"] for each in self._get(self._get(rule["target"])["service"]).get("backends", ())]
            behind = [(each["ipAddress"], each["port"]) for group in groups for each in self.endpoints[group]]
            listeners[rule["IPAddress"], int(rule["portRange"].partition("-")[0])] = sorted(behind)
        self.backing.wire(routes, listeners)

    def _address(self, address):
        for each in (each for each in self.things.values() if each.get("address") == address):
            return each
        raise _invalid(f"{address} is not reserved")

    def _get(self, path):
        if path not in self.things:
            raise _missing(path)
        return self.things[path]

    def _put(self, path, thing):
        thing.update(name=path.rpartition("/")[2], selfLink=BASE + path, id=str(next(self._numbers)))
        if "/zones/" in path:
            thing["zone"] = BASE + path.rsplit("/", 2)[0]
        self.things[path] = thing

    def _fingerprint(self):
        return base64.b64encode(str(next(self._numbers)).encode()).decode()

    def _require_fresh(self, current, given):
        if current != given:
            raise RefusalError(412, "conditionNotMet", "The fingerprint is out of date")
