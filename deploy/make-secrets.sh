#!/bin/sh
# Writes secrets/ and .env for compose.yaml. It needs `piecework` and `openssl`.
# Usage: ./make-secrets.sh [DOMAIN]
set -eu
cd "$(dirname "$0")"
umask 077

domain=${1:-localhost}
case $domain in
    *[!A-Za-z0-9.-]*) echo "DOMAIN must be a host name, like market.example." >&2; exit 2 ;;
esac
if [ -e secrets ] || [ -e .env ]; then
    echo "secrets/ or .env exists already, and is never replaced." >&2
    exit 1
fi
mkdir secrets
trap '[ -e .env ] || rm -r secrets' EXIT

nats=secrets/nats
piecework nats-config $nats >/dev/null

# Agents are handed the authority with their credentials, so NATS needs no public certificate.
certificate() {
    openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -days 3650 -batch "$@"
}
certificate -subj "/CN=Piecework NATS authority" -keyout $nats/authority.key \
    -out $nats/authority.pem -addext "keyUsage=critical,keyCertSign"
certificate -subj "/CN=nats" -keyout $nats/key.pem -out $nats/certificate.pem \
    -CA $nats/authority.pem -CAkey $nats/authority.key \
    -addext "basicConstraints=critical,CA:FALSE" -addext "subjectAltName=DNS:nats,DNS:$domain"
chmod 644 $nats/authority.pem

password=$(openssl rand -hex 24)
echo "POSTGRES_PASSWORD=$password" >secrets/postgres.env
cat >secrets/piecework.env <<END
PIECEWORK_DATABASE_URL=postgresql://piecework:$password@postgres/piecework
PIECEWORK_NATS_ACCOUNT_SEED=$(cat $nats/account.seed)
PIECEWORK_OPERATOR_KEY=pw_$(openssl rand -hex 32)
PIECEWORK_SECRET_KEY=$(openssl rand -hex 32)
END
rm $nats/authority.key $nats/account.seed

printf 'DOMAIN=%s\nBIND_ADDRESS=127.0.0.1\nSERVERS=2\n' "$domain" >.env
echo "The operator's key is in secrets/piecework.env. Add any further settings there."
