# netreap on every client, beside its cilium-agent. See docs/install.md.
# netreap-cluster.nomad.hcl has much the same task: change the two together.

variable "binary" {
  description = "Where netreap is installed on the clients. It runs under raw_exec."
  type        = string
  default     = "/usr/bin/netreap"
}

variable "image" {
  description = "A netreap image, to run under Docker in place of the binary."
  type        = string
  default     = ""
}

variable "args" {
  description = "Flags for netreap. It needs none, and also reads the file that `netreap join` has left."
  type        = list(string)
  default     = []
}

variable "service_provider" {
  description = "Where the metrics and the health check are registered: nomad or consul."
  type        = string
  default     = "nomad"

  validation {
    condition     = contains(["nomad", "consul"], var.service_provider)
    error_message = "Use nomad or consul."
  }
}

variable "token_ttl" {
  description = "How long each Nomad token of the job lives."
  type        = string
  default     = "1h"
}

variable "max_parallel" {
  description = "How many nodes are updated at a time. Keep 1 with services, since other nodes answer a node's look-ups meanwhile."
  type        = number
  default     = 1
}

job "netreap" {
  type      = "system"
  priority  = 100
  node_pool = "all"

  # A restart changes nothing that is enforced. The update stops at the first nodes that do not get ready.
  update {
    max_parallel     = var.max_parallel
    min_healthy_time = "5s"
  }

  group "netreap" {
    # The host's network, so that the operator never waits for its own labels.
    network {
      mode = "host"
      port "metrics" {}
    }

    # A container that is started while Docker is still restarting can fail for good.
    restart {
      attempts = var.image == "" ? 10 : 4
      interval = "1m"
      delay    = var.image == "" ? "2s" : "10s"
      mode     = "delay"
    }

    task "netreap" {
      driver = var.image == "" ? "raw_exec" : "docker"

      dynamic "config" {
        for_each = var.image == "" ? [var.binary] : []
        content {
          command = config.value
          args    = var.args
        }
      }

      dynamic "config" {
        for_each = var.image == "" ? [] : [var.image]
        content {
          image        = config.value
          args         = var.args
          network_mode = "host"
          # Each has the path that it has on the host and in the agent's container.
          # With --flows, the node's /proc shows the connections that are open and idle.
          volumes = [
            "/var/run/cilium:/var/run/cilium",
            "/var/run/netreap:/var/run/netreap",
            "/var/lib/netreap:/var/lib/netreap",
            "/etc/cilium:/etc/cilium:ro",
            "/proc:/host/proc:ro",
          ]
        }
      }

      # Only a named identity is renewed, and netreap reads the file for each request.
      identity {
        name        = "netreap"
        aud         = ["nomadproject.io"]
        file        = true
        ttl         = var.token_ttl
        change_mode = "noop"
      }

      env {
        NOMAD_ADDR               = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        NETREAP_NOMAD_TOKEN_FILE = "${NOMAD_SECRETS_DIR}/nomad_netreap.jwt"
        NETREAP_NOMAD_NODE_ID    = "${node.unique.id}"
        NETREAP_METRICS_ADDRESS  = "${NOMAD_ADDR_metrics}"
        NETREAP_HOST_PROC        = var.image == "" ? "/proc" : "/host/proc"
      }

      # On the task, because a group does not start when its service cannot be registered.
      service {
        name     = "netreap"
        provider = var.service_provider
        port     = "metrics"
        tags     = ["metrics"]

        # No check_restart: netreap outlives its dependencies, and a restart would mend none.
        check {
          name     = "ready"
          type     = "http"
          path     = "/readyz"
          interval = "10s"
          timeout  = "3s"
        }
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
