package cli

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestMaskSecrets(t *testing.T) {
	env := []string{"PGPASSWORD=hunter2", "STRIPE_KEY=sk_live_1", "TLS_KEY=line one\nline two", "PWD=/srv/app", "USE_TOKEN=1", "SQLLOCK_KEY=backup", "MONKEY=banana", "AUTHOR=nobody",
		"SSHPASS=alpha", "DB_PW=password", "KEY=gamma", "ENCRYPTIONKEY=delta", "DATABASE_URL=postgres://app:epsilon@db/app"}
	for text, want := range map[string]string{
		"bad hunter2, sk_live_1 and line two":   "bad ***, *** and ***",
		"+ GH_TOKEN=abc cmd":                    "+ GH_TOKEN=*** cmd",
		"https://u:p@h/?api_key=abc&x=1":        "https://u:***@h/?api_key=***",
		"alpha gamma delta epsilon":             "*** *** *** ***",
		"password=other":                        "***=***",
		"X-Api-Key: x {'secret': 'y'}":          "X-Api-Key: *** {'secret': ***}",
		"https://ghp_0123456789abcdef@h/ git@h": "https://***@h/ git@h",
		"mysqldump -pabc u:abc@tcp(h)/db":       "mysqldump -p*** u:***@tcp(h)/db",
		`{"client_secret": "a b"}`:              `{"client_secret": ***}`,
		"> Authorization: Bearer abc":           "> Authorization: Bearer ***",
		"backup 1 of /srv/app: banana nobody":   "backup 1 of /srv/app: banana nobody",
	} {
		require.Equal(t, want, maskSecrets(text, env))
	}
}

func TestNoCutShowsPartOfASecret(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const secret = "ZZZZZZZZ"
		var end tail
		for _, n := range rapid.SliceOfN(rapid.IntRange(0, 2*recordedOutput), 1, 4).Draw(t, "gaps") {
			for _, part := range []string{secret[:3], secret[3:], strings.Repeat(".", n)} {
				_, _ = end.Write([]byte(part))
			}
		}
		got := end.masked([]string{"SECRET=" + secret})
		require.NotContains(t, got, "Z")
		require.LessOrEqual(t, len(got), recordedOutput+len("…"))
	})
}
