# Calls the job shop every few seconds, and logs whether it got through.

job "customer" {
  group "main" {
    network {
      mode = "cni/cilium"
    }

    task "wget" {
      driver = "docker"

      config {
        image = "busybox:1"
        args  = ["sh", "-c", "while sleep 3; do timeout 2 wget -q -O - http://$SHOP/; done"]
      }

      template {
        destination = "local/shop.env"
        env         = true
        data        = "{{ range nomadService \"shop-web\" }}SHOP={{ .Address }}:{{ .Port }}\n{{ end }}"
      }
    }
  }
}
