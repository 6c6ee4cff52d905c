package keys

import "strings"

// A Search looks for what a person has typed. It ignores case, and spaces around the text.
// It is done here, as no database folds the case of bytes.
type Search string

// NewSearch returns the search for text. An empty one matches everything.
func NewSearch(text string) Search { return Search(strings.ToLower(strings.TrimSpace(text))) }

// In reports whether s contains the text.
func (q Search) In(s string) bool { return q == "" || strings.Contains(strings.ToLower(s), string(q)) }
