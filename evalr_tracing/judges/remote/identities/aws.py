"""Signature Version 4 with botocore's default credential chain."""
# mypy: disable-error-code="import-not-found, import-untyped"

from evalr_tracing._model.errors import require_extra
from evalr_tracing.judges.remote.credentials import SignRequest

with require_extra("bedrock"):
    from botocore.auth import SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.session import Session


def create_signer(service: str, region: str) -> SignRequest:
    session = Session()

    def sign_request(url: str, content: bytes) -> dict[str, str]:
        credentials = session.get_credentials()
        request = AWSRequest("POST", url, data=content)
        # SigV4Auth raises NoCredentialsError for None.
        frozen_credentials = credentials and credentials.get_frozen_credentials()
        SigV4Auth(frozen_credentials, service, region).add_auth(request)
        return dict(request.headers)

    return sign_request
