"""Which servers the workstation asks for a file or an image, and with which credentials."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from keelwright.artifacts.web import Access
from keelwright.model.catalog.image_names import DOCKER_HUB, ImageName
from keelwright.model.spec.artifacts import Mirror
from keelwright.model.spec.company import ANY_REGISTRY, Registry


@dataclass(frozen=True)
class Route:
    """`query` is appended to every URL below `url`."""

    url: str
    access: Access
    query: str = ""

    @property
    def is_plain(self) -> bool:
        return not self.url.startswith("https://")


@dataclass(frozen=True)
class Routes:
    mirror: Mirror | None = None
    registries: tuple[Registry, ...] = ()
    trust: tuple[str, ...] = ()

    def to_folder(self, folder: str) -> Route:
        """`folder` is a host and a path."""
        if self.mirror:
            return Route(f"{self.mirror.url}/{folder}", self._access(self.mirror))
        return Route(f"https://{folder}", self._access(None))

    def to_repository(self, image: ImageName) -> list[Route]:
        """In the order to try. Without `artifacts.mirror`, that is the one in which a node tries them."""
        if self.mirror:
            url = urlsplit(self.mirror.images or self.mirror.url)
            # A repository's name holds no colon.
            path = f"{url.path}/{image.registry.replace(':', '-')}/{image.repository}"
            return [Route(f"{url.scheme}://{url.netloc}/v2{path}", self._access(self.mirror))]
        by_name = {registry.name: registry for registry in self.registries}
        entry = by_name.get(image.registry) or by_name.get(ANY_REGISTRY)
        routes = []
        for mirror in entry.mirrors if entry else ():
            url = urlsplit(mirror)
            root = mirror if "/v2/" in url.path or url.path.endswith("/v2") else f"{mirror}/v2"
            access = self._access(by_name.get(url.netloc))
            routes.append(Route(f"{root}/{image.repository}", access, f"?ns={image.registry}"))
        if not entry or entry.fallback:
            host = f"registry-1.{DOCKER_HUB}" if image.registry == DOCKER_HUB else image.registry
            routes.append(Route(f"https://{host}/v2/{image.repository}", self._access(by_name.get(image.registry))))
        return routes

    def _access(self, server: Mirror | Registry | None) -> Access:
        cas = "\n".join(filter(None, (*self.trust, server.ca if server else None)))
        login = (server.username, server.password) if server and server.username and server.password else None
        if isinstance(server, Registry):
            return Access(cas, login, server.cert, server.key)
        return Access(cas, login)
