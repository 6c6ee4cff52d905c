package cli

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"os"
	"regexp"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"
)

// message escapes what a terminal would act on, and drops the library's prefix.
func message(err error) string {
	lines := strings.Split(strings.ReplaceAll(err.Error(), "sqllock: ", ""), "\n")
	for i, line := range lines {
		line = strings.ReplaceAll(line, "\t", "  ")
		if !printable(line) {
			line = strings.Trim(strconv.Quote(line), `"`)
		}
		lines[i] = line
	}
	return strings.Join(lines, "\n")
}

func printable(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

// cell quotes text that is not plain.
func cell(s string) string {
	switch {
	case s == "":
		return "-"
	case !printable(s) || strings.TrimSpace(s) != s || s[0] == '"':
		return strconv.Quote(s)
	}
	return s
}

// exactBytes is for JSON, whose strings cannot hold every key.
func exactBytes(s string) string {
	if utf8.ValidString(s) {
		return ""
	}
	return base64.StdEncoding.EncodeToString([]byte(s))
}

func (a *app) withJSON(cmd *cobra.Command) *cobra.Command {
	cmd.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON")
	return cmd
}

// show prints rows as a JSON array, or as a table.
func show[T any](a *app, rows []T, header string, cells func(T) []string) error {
	if a.json {
		return printJSON(append([]T{}, rows...))
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, strings.ReplaceAll(header, ",", "\t"))
	for _, row := range rows {
		line := cells(row)
		for i := range line {
			line[i] = cell(line[i])
		}
		fmt.Fprintln(table, strings.Join(line, "\t"))
	}
	return table.Flush()
}

// unescaped are the control characters that encoding/json lets through.
var unescaped = regexp.MustCompile(`[\x{7f}-\x{9f}]`)

func printJSON[T any](v T) error {
	text, err := json.MarshalIndent(v, "", "  ")
	if err == nil {
		_, err = fmt.Println(unescaped.ReplaceAllStringFunc(string(text), func(s string) string { return fmt.Sprintf(`\u%04x`, []rune(s)[0]) }))
	}
	return err
}

func clock(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Format(time.RFC3339)
}

func span(seconds float64) string {
	return time.Duration(seconds * float64(time.Second)).Round(time.Millisecond).String()
}
