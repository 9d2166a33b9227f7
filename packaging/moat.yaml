# Any flag of `moat serve --help`, without its dashes. Check a change with: moat doctor --config FILE
version: 1

# A folder, or a name on the Hugging Face hub. k3-nano is the test model that comes with moat.
model: k3-nano

# Before listening beyond loopback, set MOAT_API_KEY in /etc/moat/environment.
host: 127.0.0.1
port: 8119

# tp-size: 8
# draft-model: /models/Kimi-K3-DSpark
