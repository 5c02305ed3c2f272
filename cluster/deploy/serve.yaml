# The page and the API on Ray Serve: `serve deploy cluster/deploy/serve.yaml`, or as a RayService's serveConfigV2.
# Fill in the workspace, which every node must reach. Give every node REELRAY_TOKEN, a secret of 16 characters
# or more. Without it, each deployment generates a token and logs it in the Serve controller's build log.
# GPU nodes need NVIDIA driver 580 or later.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
applications:
  - name: reelray
    route_prefix: /
    import_path: reelray.service.deployment:application
    args:
      workspace: s3://BUCKET/ws
    deployments:
      - name: Reelray
        num_replicas: 2
        max_queued_requests: 64
        ray_actor_options:
          num_cpus: 4
