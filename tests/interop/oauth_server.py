"""An MCP server that is its own authorization server, on the official SDK. Everyone may log in.

Access tokens last two seconds. A refresh token works once, and using it again ends the login.
Usage: oauth_server.py PORT
"""

import asyncio
import secrets
import sys
import time
from typing import Any

from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions
from mcp.server.mcpserver import MCPServer
from mcp.shared.auth import OAuthClientInformationFull as Client
from mcp.shared.auth import OAuthToken

PORT = int(sys.argv[1])
ORIGIN = f"http://127.0.0.1:{PORT}"


class Provider:
    def __init__(self) -> None:
        self.known: dict[str, Any] = {}
        self.refreshes = 0

    async def get_client(self, client_id: str) -> Any:
        return self.known.get(client_id)

    async def register_client(self, client_info: Client) -> None:
        self.known[client_info.client_id] = client_info

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        assert params.resource == f"{ORIGIN}/mcp"
        code, fields = secrets.token_hex(), params.model_dump(exclude={"state", "scopes"})
        self.known[code] = AuthorizationCode(code=code, scopes=[], expires_at=2e9, client_id=client.client_id, **fields)
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client: Client, authorization_code: str) -> Any:
        return self.known.pop(authorization_code, None)

    async def exchange_authorization_code(self, client: Client, *_: Any) -> OAuthToken:
        access, refresh, owner = secrets.token_hex(), secrets.token_hex(), {"client_id": client.client_id, "scopes": []}
        self.known[access] = AccessToken(token=access, expires_at=int(time.time()) + 2, **owner)
        self.known[refresh] = RefreshToken(token=refresh, **owner)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=2)

    async def load_refresh_token(self, client: Client, refresh_token: str) -> Any:
        if refresh_token not in self.known:
            self.known.clear()
        return self.known.pop(refresh_token, None)

    async def exchange_refresh_token(self, client: Client, *_: Any) -> OAuthToken:
        # Slow, so that two processes that do not take turns are sure to collide.
        await asyncio.sleep(0.2)
        self.refreshes += 1
        return await self.exchange_authorization_code(client)

    async def load_access_token(self, token: str) -> Any:
        return self.known.get(token)


provider = Provider()
registration = ClientRegistrationOptions(enabled=True)
auth = AuthSettings(issuer_url=ORIGIN, resource_server_url=f"{ORIGIN}/mcp", client_registration_options=registration)
server = MCPServer("private", auth_server_provider=provider, auth=auth, log_level="ERROR")


@server.tool(description="Counts refreshed tokens")
def refreshes() -> int:
    return provider.refreshes


server.run("streamable-http", host="127.0.0.1", port=PORT)
