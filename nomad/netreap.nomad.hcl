# netreap on every client, beside its cilium-agent.

variable "binary" {
  description = "Where netreap is installed on the clients."
  type        = string
  default     = "/usr/bin/netreap"
}

variable "args" {
  description = "Flags for netreap. It needs none."
  type        = list(string)
  default     = []
}

job "netreap" {
  type      = "system"
  priority  = 100
  node_pool = "all"

  group "netreap" {
    # The host's network, so that the operator never waits for its own labels.
    network {
      mode = "host"
    }

    restart {
      attempts = 10
      interval = "1m"
      delay    = "2s"
      mode     = "delay"
    }

    task "netreap" {
      driver = "raw_exec"

      config {
        command = var.binary
        args    = var.args
      }

      # Only a named identity is renewed, and netreap reads the file for each request.
      identity {
        name        = "netreap"
        aud         = ["nomadproject.io"]
        file        = true
        ttl         = "1h"
        change_mode = "noop"
      }

      env {
        NOMAD_ADDR               = "unix://${NOMAD_SECRETS_DIR}/api.sock"
        NETREAP_NOMAD_TOKEN_FILE = "${NOMAD_SECRETS_DIR}/nomad_netreap.jwt"
        NETREAP_NOMAD_NODE_ID    = "${node.unique.id}"
      }

      resources {
        cpu    = 100
        memory = 256
      }
    }
  }
}
