# Machines that you already have, and can reach by SSH with a key. See docs/cluster.md.
# Put in your addresses and user name, then, from the root of this checkout:
#
#   ray up cluster/own-machines.yaml
#
# Ray's own ports are open to the machines' network, guarded by a token that `ray up` hands out.
cluster_name: optdom
auth_mode: token

provider:
  type: local
  head_ip: head.example.org
  worker_ips: [worker-1.example.org, worker-2.example.org]

auth:
  ssh_user: your-user-name

file_mounts:
  ~/optdom: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

setup_commands:
  - bash ~/optdom/cluster/install.sh
head_setup_commands:
  - mkdir -p ~/data ~/runs
  - echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000' >> ~/optdom-env/profile

head_start_ray_commands:
  - ray stop
  - bash ~/optdom/cluster/start-mlflow.sh
  - ulimit -n "$(ulimit -Hn)"; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n "$(ulimit -Hn)"; ray start --address="$RAY_HEAD_IP:6379"
