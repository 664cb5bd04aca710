"""Run Phoenix without its gRPC listener, which binds every interface whatever the settings."""

from phoenix.server.grpc_server import GrpcServer
from phoenix.server.main import main


async def do_not_listen(self):
    pass


if __name__ == "__main__":
    GrpcServer.__aenter__ = do_not_listen
    main()
