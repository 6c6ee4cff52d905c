package bench

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// chart draws the rates as an SVG file, if SQLLOCK_CHART names one.
func (r results) chart(b *testing.B) {
	path := os.Getenv("SQLLOCK_CHART")
	if path == "" {
		return
	}
	names := slices.SortedFunc(maps.Keys(r), func(a, b string) int { return cmp.Compare(r.median(b, rate), r.median(a, rate)) })
	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" width="720" height="%d" font-family="sans-serif" font-size="13">
<rect width="100%%" height="100%%" fill="white"/>
<text x="10" y="22" font-weight="bold">Cycles a second: 64 goroutines, ever-new keys (sqllock in blue)</text>
`, 46+24*len(names))
	for i, name := range names {
		y, value, colour := 36+24*i, r.median(name, rate), "#999"
		if !strings.HasPrefix(name, "plain") && strings.Contains(name, "/") {
			colour = "#2b6cb0"
		}
		width := 450 * value / r.median(names[0], rate)
		fmt.Fprintf(&svg, `<text x="192" y="%d" text-anchor="end">%s</text><rect x="200" y="%d" width="%.0f" height="18" fill="%s"/><text x="%.0f" y="%[1]d">%.0[7]f</text>`+"\n",
			y+14, name, y, width, colour, 206+width, value)
	}
	require.NoError(b, os.WriteFile(path, []byte(svg.String()+"</svg>\n"), 0o644))
}
