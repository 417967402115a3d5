# A web server, which ../policies/shop.yaml opens to the job customer alone.

job "shop" {
  # Each meta entry becomes a label: this one is nomad:team=retail.
  meta {
    team = "retail"
  }

  group "web" {
    network {
      mode = "cni/cilium"
    }

    service {
      name         = "shop-web"
      provider     = "nomad"
      port         = "8080"
      address_mode = "alloc"
    }

    task "httpd" {
      driver = "docker"

      config {
        image = "busybox:1"
        args  = ["httpd", "-f", "-p", "8080", "-h", "/local"]
      }

      template {
        destination = "local/index.html"
        data        = "open\n"
      }
    }
  }
}
