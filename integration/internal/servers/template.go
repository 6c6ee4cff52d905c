package servers

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
)

// templateFormat is part of a template's name. Raise it when initialisation changes.
const templateFormat = 1

// fromTemplate fills the data folder with a copy of one that was initialised
// once for this build of the server. If there is none, it makes one.
func (l *Local) fromTemplate(ctx context.Context, initialise func(context.Context) error) error {
	program, err := l.kind.program(l.engine.program())
	if err != nil {
		return err
	}
	info, err := os.Stat(program)
	if err != nil {
		return err
	}
	build := sha256.Sum256(fmt.Append(nil, templateFormat, program, info.Size(), info.ModTime().Unix()))
	template := filepath.Join(CacheDir(), "templates", fmt.Sprintf("%s-%x", l.kind, build[:6]))

	if _, err := os.Stat(template); err == nil {
		// Postgres insists on this mode.
		if err := os.Mkdir(l.dir.data(), 0o700); err != nil {
			return err
		}
		return os.CopyFS(l.dir.data(), os.DirFS(template))
	}
	if err := initialise(ctx); err != nil {
		return err
	}
	return SaveCopy(l.dir.data(), template)
}

// SaveCopy copies a folder. It publishes by renaming, so no other process sees half of it.
func SaveCopy(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	draft, err := os.MkdirTemp(filepath.Dir(to), "draft-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	if err := os.CopyFS(draft, os.DirFS(from)); err != nil {
		return err
	}
	if err := os.Rename(draft, to); err != nil && !os.IsExist(err) {
		return err
	}
	return nil
}
