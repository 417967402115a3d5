# Calls the service shop-web by its name every few seconds, and logs whether it got through. It needs netreap's --services.

job "customer" {
  group "main" {
    network {
      mode = "cni/cilium"
    }

    task "wget" {
      driver = "docker"

      config {
        image = "busybox:1"
        args  = ["sh", "-c", "while sleep 3; do timeout 2 wget -q -O - http://shop-web:8080/; done"]
      }
    }
  }
}
