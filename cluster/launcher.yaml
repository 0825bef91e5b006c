# Machines that you can reach with SSH, for Ray's cluster launcher. From the repository:
#   ray up cluster/launcher.yaml
#   ray exec cluster/launcher.yaml 'cd && POPSIM_NODES=3 popsim/cluster/submit.sh runs/first quickstart'
# Change the user, the key and the addresses. The head's is also in head_start_ray_commands.
cluster_name: popsim

provider:
  type: local
  head_ip: 192.0.2.1
  worker_ips: [192.0.2.2, 192.0.2.3]
auth:
  ssh_user: researcher
  ssh_private_key: ~/.ssh/popsim  # it is copied to the head, so make one for this cluster alone

# `ray up` makes a token in ~/.ray/auth_token if there is none, and copies it to every node.
auth_mode: token

file_mounts:
  ~/popsim/popsim: popsim
  ~/popsim/cluster: cluster
  ~/popsim/pyproject.toml: pyproject.toml
  ~/popsim/README.md: README.md

setup_commands:
  - python3 -m venv ~/popsim/.venv
  - ~/popsim/.venv/bin/pip install --quiet --editable ~/popsim 'ray[default]==2.61.0'
  - grep -qs popsim/.venv ~/.bashrc || echo 'export PATH=~/popsim/.venv/bin:$PATH' >> ~/.bashrc

head_start_ray_commands:
  - ray stop
  # Ray 2.61's newer autoscaler never starts the workers of a `local` provider.
  - ulimit -n "$(ulimit -Hn)"; RAY_enable_autoscaler_v2=0 ~/popsim/cluster/node.sh head 192.0.2.1:6379 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n "$(ulimit -Hn)"; ~/popsim/cluster/node.sh worker "$RAY_HEAD_IP:6379"
