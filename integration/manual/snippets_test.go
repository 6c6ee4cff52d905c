package manual

import (
	"fmt"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	// Only snippets use it in this module, and go.mod must keep its dependencies.
	_ "github.com/sqllock/sqllock/metrics"
)

const module = "github.com/sqllock/sqllock"

// standard lists the standard packages that a snippet may use. It may also use the
// project's own, and those that testdata/names.go imports.
var standard = []string{"context", "crypto/rand", "database/sql", "encoding/json", "errors", "fmt", "log", "log/slog", "net/http", "os", "strconv", "testing", "time"}

var qualifier = regexp.MustCompile(`\b(\w+)\.[A-Z]`)

// A snippet is the body of a function that returns an error. It needs no imports, and
// may leave variables unused. Names that it does not declare go in testdata/names.go.
func TestSnippets(t *testing.T) {
	manual := newScope(t, "testdata/names.go")
	// The page for contributors shows the tests' own helpers.
	tests := newScope(t, "../upgrade/*_test.go")
	for _, p := range pages(t) {
		s := manual
		if filepath.Base(p.path) == "testing.md" {
			s = tests
		}
		for _, err := range s.check(p) {
			t.Error(err)
		}
	}

	t.Run("mistakes are found", func(t *testing.T) {
		for snippet, want := range map[string]string{
			"locker.Lock(ctx)":         "locker.Lock undefined",
			"txlock.Do(ctx, db, key)":  "not enough arguments",
			"lock.WithTTL(undeclared)": "undefined: undeclared",
			"if err != nil {":          "expected",
		} {
			errs := manual.check(parsePage("new.md", "# New\n```go\n"+snippet+"\n```\n"))
			require.NotEmpty(t, errs, snippet)
			require.ErrorContains(t, errs[0], want)
			require.ErrorContains(t, errs[0], "new.md:")
		}
	})
}

// A scope is the declarations and packages that snippets may use.
type scope struct {
	fset     *token.FileSet
	files    []*ast.File
	packages map[string]string // import paths, by name
	importer types.Importer
}

func newScope(t *testing.T, pattern string) *scope {
	s := &scope{fset: token.NewFileSet(), packages: map[string]string{}}
	wanted := append([]string{"../internal/..."}, standard...)
	renamed := map[string]bool{} // their own names belong to something else
	for _, name := range glob(t, pattern) {
		file, err := parser.ParseFile(s.fset, name, nil, 0)
		require.NoError(t, err)
		s.files = append(s.files, file)
		for _, spec := range file.Imports {
			path := strings.Trim(spec.Path.Value, `"`)
			wanted, renamed[path] = append(wanted, path), spec.Name != nil && spec.Name.Name != "_"
		}
	}
	wanted = append(wanted, publicPackages(t)...)

	exports := map[string]string{}
	for line := range strings.Lines(goTool(t, "list", append([]string{"-export", "-f", "{{.Name}} {{.ImportPath}} {{.Export}}"}, wanted...)...)) {
		fields := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
		name, path := fields[0], fields[1]
		if exports[path] = fields[2]; !renamed[path] {
			s.packages[name] = path
		}
	}
	s.importer = importer.ForCompiler(s.fset, "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
	return s
}

// publicPackages lists what a user can import from the root module and contrib.
func publicPackages(t *testing.T) (paths []string) {
	for line := range strings.Lines(goTool(t, "list", "-e", "-find", "-f", "{{.Name}} {{.ImportPath}}", module+"/...")) {
		name, importPath, _ := strings.Cut(strings.TrimSpace(line), " ")
		if name != "main" && !strings.Contains(importPath+"/", "/internal/") && !strings.HasPrefix(importPath, module+"/integration") {
			paths = append(paths, importPath)
		}
	}
	return paths
}

// check type-checks the page's snippets. Its errors name lines of the page.
func (s *scope) check(p page) (errs []error) {
	files := append([]*ast.File{}, s.files...)
	for _, b := range p.blocks {
		if b.language != "go" || b.isProgram() {
			continue
		}
		file, err := parser.ParseFile(s.fset, "", s.source(p, b), 0)
		if err != nil {
			errs = append(errs, err)
			continue
		}
		files = append(files, file)
	}
	config := types.Config{Importer: s.importer, Error: func(err error) {
		if text := err.Error(); !strings.Contains(text, "and not used") {
			errs = append(errs, err)
		}
	}}
	_, _ = config.Check("snippets", s.fset, files, nil) // every error has been collected
	return errs
}

func (s *scope) source(p page, b block) string {
	var imports string
	seen := map[string]bool{}
	for _, match := range qualifier.FindAllStringSubmatch(b.text+" testing.T", -1) {
		if name := match[1]; s.packages[name] != "" && !seen[name] {
			seen[name] = true
			imports += fmt.Sprintf("import %q\n", s.packages[name])
		}
	}
	return fmt.Sprintf("package %s\n%sfunc _(t *testing.T) (err error) { {\n//line %s:1\n%s}; return }",
		s.files[0].Name.Name, imports, p.at(b.line), b.text)
}
