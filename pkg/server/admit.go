package server

import (
	"context"
	"crypto"
	"crypto/x509"
	"errors"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/netreap/netreap/pkg/server/enrol"
	"github.com/netreap/netreap/pkg/server/pki"
)

// grace is how long after its certificate has expired a machine may still renew it. It may have been switched off meanwhile.
const grace = 30 * 24 * time.Hour

func (a *Admin) answer(ctx context.Context) (answer enrol.Answer, members []*etcdserverpb.Member, err error) {
	list, err := a.etcd.MemberList(ctx)
	if err != nil {
		return answer, nil, err
	}
	for _, m := range list.Members {
		if !m.IsLearner {
			answer.Servers = append(answer.Servers, hostOf(m))
		}
	}
	slices.Sort(answer.Servers)
	authority, err := a.dir.authority()
	answer.Cluster, answer.Authority.Certificate = a.Cluster, authority.Certificate
	return answer, list.Members, err
}

func (a *Admin) join(ctx context.Context, r enrol.Request) (enrol.Answer, error) {
	token, err := enrol.ParseToken(r.Token)
	if err != nil {
		return enrol.Answer{}, enrol.Refusal(err.Error())
	}
	record, err := get[TokenRecord](ctx, a.etcd, a.folder("tokens")+token.ID)
	if err == nil {
		// A machine that has already joined may repeat its request with a used-up token, so the uses are checked later.
		err = record.value.admits(token, r.Role, true)
	}
	if err == nil {
		err = checkName(r.Name)
	}
	switch {
	case err != nil:
		return enrol.Answer{}, err
	case r.Role == enrol.Server:
		return a.joinServer(ctx, r, token, record)
	}
	return a.joinMachine(ctx, r, token, record)
}

func (a *Admin) joinMachine(ctx context.Context, r enrol.Request, token enrol.Token, record stored[TokenRecord]) (enrol.Answer, error) {
	joiner := Machine{Role: r.Role, Name: r.Name, Joined: time.Now().UTC()}
	request, err := pki.ParseRequest(r.Key)
	if err == nil {
		joiner.Key = pki.Fingerprint(request.RawSubjectPublicKeyInfo)
	} else if !r.Preview {
		return enrol.Answer{}, enrol.Refusef("the request has no good key: %s", err.Error())
	}
	machine, err := get[Machine](ctx, a.etcd, a.folder("machines")+joiner.ID())
	again := machine.revision != 0 && machine.value.Key == joiner.Key
	if err == nil {
		err = record.value.admits(token, r.Role, again)
	}
	if err == nil && machine.revision != 0 && !again {
		err = enrol.Refusef("another machine has joined as %s: give --name, or run `netreap server remove %s` on a server", joiner.ID(), joiner.ID())
	}
	if err != nil {
		return enrol.Answer{}, err
	}
	answer, _, err := a.answer(ctx)
	if err != nil || r.Preview {
		return answer, err
	}
	if !again {
		machine.value = joiner
		record.value.Used++
	}
	if answer.Certificate, err = a.issue(ctx, machine, request.PublicKey, record.write()); err != nil {
		return enrol.Answer{}, err
	}
	return answer, a.addUser(ctx, joiner.user(), rolesOf(r.Role, a.Cluster)...)
}

func (a *Admin) issue(ctx context.Context, machine stored[Machine], key crypto.PublicKey, also ...write) (string, error) {
	authority, err := a.dir.authority()
	if err != nil {
		return "", err
	}
	lifetime := time.Duration(a.Cluster.Lifetime)
	machine.value.Expires = time.Now().Add(lifetime).UTC().Truncate(time.Second)
	certificate, err := authority.Issue(key, machine.value.user(), "", lifetime)
	if err != nil {
		return "", err
	}
	return certificate, a.commit(ctx, append(also, machine.write())...)
}

// joinServer counts even a repeated request as a use of the token, since each answer holds the authority's key.
// It gives the use back if it cannot add the member.
func (a *Admin) joinServer(ctx context.Context, r enrol.Request, token enrol.Token, record stored[TokenRecord]) (enrol.Answer, error) {
	joiner := Config{Name: r.Name, Address: r.Address}
	answer, members, err := a.answer(ctx)
	if err := errors.Join(err, joiner.check(), record.value.admits(token, r.Role, false)); err != nil {
		return enrol.Answer{}, err
	}
	// A member that has never started has no name.
	if at := slices.IndexFunc(members, func(m *etcdserverpb.Member) bool { return m.Name == r.Name || m.Name != "" && joiner.is(m) }); at >= 0 {
		return enrol.Answer{}, enrol.Refusef("the member %s has that name or address: if it is gone for good, run `netreap server remove server:%s` on another server", members[at].Name, members[at].Name)
	} else if r.Preview {
		return answer, nil
	}
	record.value.Used++
	if err := a.commit(ctx, record.write()); err != nil {
		return enrol.Answer{}, err
	}
	if !slices.ContainsFunc(members, joiner.is) {
		err = settled(ctx, func() error {
			added, err := a.etcd.MemberAddAsLearner(ctx, []string{joiner.url(enrol.PeerPort)})
			if err == nil {
				members = added.Members
			}
			return err
		})
	}
	if err != nil {
		if now, unread := get[TokenRecord](ctx, a.etcd, record.key); unread == nil && now.value.Used > 0 {
			now.value.Used--
			err = errors.Join(err, a.commit(ctx, now.write()))
		}
		return enrol.Answer{}, err
	}
	var peers []string
	for _, m := range members {
		name := m.Name
		if joiner.is(m) {
			name = r.Name
		} else if name == "" {
			name = hostOf(m)
		}
		peers = append(peers, name+"="+strings.Join(m.PeerURLs, ""))
	}
	answer.Peers = strings.Join(peers, ",")
	answer.Authority, err = a.dir.authority()
	return answer, err
}

// renew issues a new certificate for the key and user of the one that the machine has shown. The request can change neither.
func (a *Admin) renew(ctx context.Context, r enrol.Request, chain []*x509.Certificate) (enrol.Answer, error) {
	authority, err := pki.Read(a.dir.Path("ca.pem"))
	if err != nil {
		return enrol.Answer{}, err
	}
	if len(chain) == 0 || pki.Verify(chain[0], authority, x509.ExtKeyUsageClientAuth, chain[0].NotAfter) != nil {
		return enrol.Answer{}, enrol.Refusal("the certificate is not one of this cluster: join with a token")
	}
	held := chain[0]
	id := held.Subject.CommonName[:max(0, strings.LastIndex(held.Subject.CommonName, ":"))]
	machine, err := get[Machine](ctx, a.etcd, a.folder("machines")+id)
	switch {
	case err != nil:
		return enrol.Answer{}, err
	case machine.value.Key != pki.Fingerprint(held.RawSubjectPublicKeyInfo):
		return enrol.Answer{}, enrol.Refusef("%s has been removed, or joined after the backup that was restored: join again with a token", id)
	case time.Since(held.NotAfter) > grace:
		return enrol.Answer{}, enrol.Refusef("the certificate ended over 30 days ago: run `netreap server remove %s` on a server, and join again", id)
	}
	answer, _, err := a.answer(ctx)
	if err == nil && !r.Preview {
		answer.Certificate, err = a.issue(ctx, machine, held.PublicKey)
	}
	return answer, err
}
