"""What the operator watches and decides about sellers."""

ROUTES = ()
