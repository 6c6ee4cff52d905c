// Package host names this process, for people.
package host

import (
	"os"
	"strconv"
	"sync"
)

// Label is "hostname:pid", in ASCII and at most 255 bytes.
var Label = sync.OnceValue(func() string {
	name, _ := os.Hostname() // only a label
	name = strconv.QuoteToASCII(name)
	return name[1:min(len(name)-1, 240)] + ":" + strconv.Itoa(os.Getpid())
})
