# The leader's work alone, for sites that run the system job with --role node so
# that clients hold no right over the leader's keys. See docs/own-etcd.md.
# The task is much like that in netreap.nomad.hcl, whose comments explain it. Change the two together.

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

variable "node_pool" {
  description = "The pool of the clients that hold etcd_config."
  type        = string
  default     = "default"
}

variable "etcd_config" {
  description = "etcd's client file for the user netreap-cluster. The certificates lie in its directory."
  type        = string
  default     = "/etc/netreap/etcd.yaml"
}

variable "cluster_name" {
  description = "Cilium's cluster name."
  type        = string
  default     = "default"
}

variable "args" {
  description = "More flags for netreap."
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

job "netreap-cluster" {
  priority  = 100
  node_pool = var.node_pool

  group "netreap" {
    # One leads and one stands by.
    count = 2

    spread {
      attribute = "${node.unique.id}"
    }

    network {
      mode = "host"
      port "metrics" {}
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
          volumes      = ["${dirname(var.etcd_config)}:${dirname(var.etcd_config)}:ro"]
        }
      }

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
        NETREAP_METRICS_ADDRESS  = "${NOMAD_ADDR_metrics}"
        # The system job has the default port, and may share this client.
        NETREAP_API_ADDRESS  = "127.0.0.1:9235"
        NETREAP_ROLE         = "cluster"
        NETREAP_CLUSTER_NAME = var.cluster_name
        NETREAP_KVSTORE      = "etcd"
        NETREAP_KVSTORE_OPTS = "etcd.config=${var.etcd_config}"
      }

      service {
        name     = "netreap-cluster"
        provider = var.service_provider
        port     = "metrics"
        tags     = ["metrics"]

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
