// Command which prints the path of a program that tests run, installing it if need be.
package main

import (
	"fmt"
	"log"
	"os"

	"github.com/netreap/netreap/test/tools"
)

func main() {
	log.SetFlags(0)
	for _, name := range os.Args[1:] {
		path, err := tools.Find(name)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(path)
	}
}
