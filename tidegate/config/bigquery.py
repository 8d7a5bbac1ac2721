"""How to reach BigQuery, which its source and its sink share."""

import os
from typing import Annotated, Any

from pydantic import Field

from tidegate.config.fields import Location, Settings, Text
from tidegate.errors import ConfigError


class BigQueryAccess(Settings):
    project: Text | None = None
    """The project that runs the queries and pays for them."""
    location: Text | None = None
    credentials_file: Location | None = None
    endpoint: Annotated[Text, Field(pattern=r"^https?://")] | None = None

    def client(self) -> Any:
        """Return a `google.cloud.bigquery.Client`. Give each of its calls a time-out."""
        from google.auth.credentials import AnonymousCredentials
        from google.cloud.bigquery import Client
        from google.oauth2.service_account import Credentials

        endpoint = self.endpoint or os.environ.get("BIGQUERY_EMULATOR_HOST")
        project, credentials = self.project, None
        if endpoint and not endpoint.startswith("https://"):
            # An emulator. Real credentials never travel without TLS.
            if not project:
                raise ConfigError("A bigquery connection to an emulator needs a project.")
            credentials = AnonymousCredentials()
        elif self.credentials_file:
            credentials = Credentials.from_service_account_file(self.credentials_file)
            project = project or credentials.project_id
        options = {"api_endpoint": endpoint} if endpoint else None
        return Client(project, credentials, location=self.location, client_options=options)
