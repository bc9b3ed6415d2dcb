"""Whether the API servers can check the tokens of the file's OIDC issuers.

A server that cannot reach an issuer, or does not trust it, is ready all the same, and only rejects its users.
"""

import base64
import json
import secrets
import time
from functools import partial

from keelwright.clients.kube import KubeClient
from keelwright.model.spec.login import Issuer
from keelwright.verify.context import CheckContext, UnmetError, all_of

_REVIEWS = "/apis/authentication.k8s.io/v1/tokenreviews"
# A server says this only once it has fetched the issuer's keys and found that none fits.
_WRONG_SIGNATURE = "failed to verify id token signature"


async def servers_know_the_issuers(context: CheckContext) -> str:
    issuers = [each.issuer for each in context.record.spec.kubernetes.authentication.jwt]
    clients = [await context.fleet.kube(name) for name in context.control_planes]
    attempts = (partial(require_keys, client, issuer) for client in clients for issuer in issuers)
    await all_of(*map(context.eventually, attempts))
    return f"every API server has the keys of {', '.join(issuer.url for issuer in issuers)}"


async def require_keys(client: KubeClient, issuer: Issuer) -> None:
    """Submit a token with a random signature for review."""
    claims = {
        "iss": issuer.url,
        "aud": issuer.audiences[0],
        "sub": "keelwright-verify",
        "exp": int(time.time()) + 86400,
    }
    header = {"alg": "RS256", "kid": "none"}
    parts = (json.dumps(header).encode(), json.dumps(claims).encode(), secrets.token_bytes(256))
    token = ".".join(base64.urlsafe_b64encode(part).decode().rstrip("=") for part in parts)
    output = (await client.create(_REVIEWS, {"spec": {"token": token}}))["status"].get("error", "")
    if _WRONG_SIGNATURE not in output:
        raise UnmetError(
            f"the API server on {client.host} cannot check tokens of {issuer.url} ({output[:300]}): "
            f"its log there gives the cause, in the lines with 'oidc'"
        )
