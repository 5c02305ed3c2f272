# Ray's cluster launcher on AWS: a head that only drives, and spot GPU workers from zero.
# Checked against Ray's schema; it has not run on a cloud. Fill in the CAPITALISED values.
#
# The workers' profile needs the bucket. The head's needs the bucket too, since the job runs there, and must
# be allowed to start workers: AmazonEC2FullAccess, and iam:PassRole on the workers' role.
#
#   pip install '.[aws]'
#   ray up cluster/deploy/aws.yaml
#   ray dashboard cluster/deploy/aws.yaml    # forwards port 8265
#   ray job submit -- python -m reelray run s3://BUCKET/catalog.csv -w s3://BUCKET/ws --text plot --max-failures 100
cluster_name: reelray
auth_mode: token  # `ray up` copies this machine's token, which `ray job submit` also uses, to every node
max_workers: 8
upscaling_speed: 8
idle_timeout_minutes: 3

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false

auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/reelray:latest  # built from the Dockerfile beside this file
  container_name: reelray
  run_options: ["--ulimit nofile=65536:65536"]

# For a private registry. This is ECR's form, for which both profiles must be allowed to pull.
initialization_commands:
  - aws ecr get-login-password --region us-west-2 | docker login --username AWS --password-stdin YOUR_REGISTRY

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}
    node_config:
      InstanceType: r6i.xlarge
      ImageId: YOUR_DEEP_LEARNING_AMI  # one with Docker and NVIDIA driver 580 or later
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]
  gpu-spot:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 16, GPU: 1}  # decoding needs the cores
    node_config:
      InstanceType: g6.4xlarge
      ImageId: YOUR_DEEP_LEARNING_AMI
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}
      BlockDeviceMappings: [{DeviceName: /dev/sda1, Ebs: {VolumeSize: 150}}]

setup_commands: []
head_setup_commands: []
worker_setup_commands: []
head_start_ray_commands:
  - ray stop
  - ray start --head --num-cpus=0 --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml --disable-usage-stats
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
