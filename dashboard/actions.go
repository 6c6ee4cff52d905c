package dashboard

import (
	"context"
	"time"

	"github.com/sqllock/sqllock/admin"
	"github.com/sqllock/sqllock/scheduler"
	"github.com/sqllock/sqllock/tasks"
)

var actions = map[string]action{
	"release": {
		tab: "locks", Subject: []string{"key"}, Button: "Release", Question: "Release this lock?",
		Warning: "The holders above are told that the key is lost, and the work under it is cancelled. " +
			"A forupdate or advisory holder's database session is ended. A uniquekey lock stays listed until its holder has noticed, or its lease has run out.",
		describe: describeHolders, run: release,
	},
	"pause": {
		tab: "jobs", Subject: []string{"name"}, Button: "Pause", Question: "Pause this job?",
		describe: describeJob, run: func(ctx context.Context, c *change) (string, error) {
			return "the job " + c.named("name") + " was paused.", c.jobs.Pause(ctx, c.Get("name"))
		},
	},
	"resume": {
		tab: "jobs", Subject: []string{"name"}, Button: "Resume", Question: "Resume this job?",
		describe: describeJob, run: onJob((*scheduler.Scheduler).ResumeIf, "the job %s was resumed."),
	},
	"run": {
		tab: "jobs", Subject: []string{"name"}, Button: "Run now", Question: "Run this job now?",
		describe: describeJob, run: onJob((*scheduler.Scheduler).RunNowIf, "a run of %s was asked for."),
	},
	"rerun": {
		tab: "jobs", Subject: []string{"name", "tick"}, Button: "Rerun", Question: "Run this tick again?",
		Warning:  "The job runs once more for this tick, even if it has already succeeded.",
		describe: describeJob, run: rerun,
	},
	"rerun-missed": {
		tab: "jobs", Subject: []string{"name", "tick", "until"}, Button: "Rerun", Question: "Run the ticks that did not run?",
		Warning:  "The job runs once for each tick that you choose, in order. Those that have had an attempt by now are left out.",
		describe: describeMissed, run: rerunMissed,
	},
	"retry": {
		tab: "tasks", Subject: []string{"kind", "key"}, Button: "Retry", Question: "Retry this task?",
		describe: describeTask, run: onTask((*tasks.Queue).RetryIf, "retried"),
	},
	"discard": {
		tab: "tasks", Subject: []string{"kind", "key"}, Button: "Discard", Question: "Discard this task?",
		Warning:  "The task and its payload are deleted. This cannot be undone.",
		describe: describeTask, run: onTask((*tasks.Queue).DiscardIf, "discarded"),
	},
	"retry-all": {
		tab: "tasks", Subject: []string{"kind"}, Button: "Retry all", Question: "Retry all the dead tasks of this kind?",
		describe: describeDead, run: onDead((*tasks.Queue).RetryAll, "retried"),
	},
	"discard-all": {
		tab: "tasks", Subject: []string{"kind"}, Button: "Discard all", Question: "Discard all the dead tasks of this kind?",
		Warning:  "The tasks that are dead now are deleted, with their payloads. This cannot be undone.",
		describe: describeDead, run: onDead((*tasks.Queue).DiscardAll, "discarded"),
	},
	"pause-kind": {
		tab: "tasks", Subject: []string{"kind"}, Button: "Pause", Question: "Pause this kind of task?",
		describe: describeKind, run: func(ctx context.Context, c *change) (string, error) {
			return "the kind " + c.named("kind") + " was paused.", c.tasks.Pause(ctx, c.Get("kind"))
		},
	},
	"resume-kind": {
		tab: "tasks", Subject: []string{"kind"}, Button: "Resume", Question: "Resume this kind of task?",
		describe: describeKind, run: func(ctx context.Context, c *change) (string, error) {
			shown, err := c.seenTime()
			if err != nil {
				return "", err
			}
			return "the kind " + c.named("kind") + " was resumed.", c.tasks.Resume(ctx, c.Get("kind"), tasks.AsOf(shown))
		},
	},
	"settle": {
		tab: "requests", Subject: []string{"id"}, Button: "Settle", Question: "Did this request take effect?",
		Warning:  "Settle it only if you have checked that it did. It never runs again, and its retries get the result below.",
		describe: describeRequest, run: settle,
	},
	"forget": {
		tab: "requests", Subject: []string{"id"}, Button: "Forget", Question: "Did this request have no effect?",
		Warning:  "Forget it only if you have checked that nothing happened. Its next retry runs afresh, and would repeat any effect.",
		describe: describeRequest, run: forget,
	},
	"doctor": {
		Button: "Run every check", Question: "Run all of the doctor's checks?",
		describe: func(_ context.Context, c *change) error { c.Seen = "any"; return nil },
		run: func(ctx context.Context, c *change) (string, error) {
			c.Findings = admin.Doctor(ctx, c.db)
			return "", nil
		},
	},
}

// named quotes a parameter for a notice.
func (c *change) named(parameter string) string { return quote(c.Get(parameter)) }

func quote(name string) string { return "“" + clip(label(name)) + "”" }

// seenTime is the version of a subject whose version is a time.
func (c *change) seenTime() (time.Time, error) { return moment(c.Form, "seen") }
