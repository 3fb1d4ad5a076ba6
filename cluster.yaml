# An AWS cluster: a small head, and spot GPU workers that scale to zero. See docs/cluster.md.
#
#   ray up cluster.yaml          from the root of this checkout
#   ray dashboard cluster.yaml   the SSH tunnel; leave it open
#   python sweeps/domainbed.py --address http://127.0.0.1:8265
#
# Credentials come from your AWS profile. Ray's security group opens SSH only.
cluster_name: optdom
auth_mode: token
max_workers: 8
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

head_node_type: head
available_node_types:
  head:
    # No trial runs here: the head schedules, and holds the data, the results and MLflow.
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.xlarge
      # Ray's default image is Ubuntu 18.04, which today's torch does not run on.
      # To look this name up for workers, the head's role needs one more policy: see docs/cluster.md.
      ImageId: &image resolve:ssm:/aws/service/deeplearning/ami/x86_64/base-oss-nvidia-driver-gpu-ubuntu-22.04/latest/ami-id
      BlockDeviceMappings:
        # The disk outlives `ray down`, with the results on it. You pay for it until you delete it.
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 300, VolumeType: gp3, DeleteOnTermination: false}
  gpu:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 120, VolumeType: gp3}

file_mounts:
  ~/optdom: .
rsync_exclude: ["**/.git", "**/.git/**"]
rsync_filter: [.gitignore]

# Ray's defaults for these would install a nightly Ray, and open the dashboard to every address.
setup_commands:
  - bash ~/optdom/cluster/install.sh
head_setup_commands:
  - mkdir -p ~/data ~/runs
  - mkdir -p ~/checkpoints && echo 'export OPTDOM_CHECKPOINTS=$HOME/checkpoints' >> ~/optdom-env/profile
  - echo 'export MLFLOW_TRACKING_URI=http://127.0.0.1:5000' >> ~/optdom-env/profile
  # Workers read the images, and write end-to-end checkpoints. The security group keeps NFS inside the cluster.
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -q && sudo apt-get -o DPkg::Lock::Timeout=600 install -qy nfs-kernel-server
  - printf '%s\n' "$HOME/data *(ro,no_subtree_check)" "$HOME/checkpoints *(rw,no_subtree_check)" | sudo tee /etc/exports && sudo exportfs -ra
worker_setup_commands:
  - sudo apt-get -o DPkg::Lock::Timeout=600 update -q && sudo apt-get -o DPkg::Lock::Timeout=600 install -qy nfs-common

head_start_ray_commands:
  - ray stop
  - bash ~/optdom/cluster/start-mlflow.sh
  - ulimit -n "$(ulimit -Hn)"; ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - mkdir -p ~/data && (mountpoint -q ~/data || sudo mount -t nfs -o ro "$RAY_HEAD_IP:$HOME/data" ~/data)
  # Ray Train must see another node's new file at once, so a failed look-up is not cached.
  - mkdir -p ~/checkpoints && (mountpoint -q ~/checkpoints || sudo mount -t nfs -o lookupcache=positive "$RAY_HEAD_IP:$HOME/checkpoints" ~/checkpoints)
  - ulimit -n "$(ulimit -Hn)"; ray start --address="$RAY_HEAD_IP:6379"
