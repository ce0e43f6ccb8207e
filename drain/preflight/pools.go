package preflight

import (
	"encoding/binary"
	"slices"
)

// pool is the set of open nodes that some pods may use.
type pool struct {
	nodes []*node
	free  amounts
	// most is a binary tree over nodes, with the most that any node below has
	// free of each resource. It lets a search pass over full nodes.
	most []amounts
}

// share is what draining a node takes from a pool.
type share struct {
	pool *pool
	// demand is what its displaced pods request there, and room what it has
	// free itself if it is a member. Either may be nil.
	demand, room amounts
}

func (s share) addTo(taken amounts) amounts {
	if taken == nil {
		taken = make(amounts, len(s.pool.free))
	}
	taken.add(s.demand)
	taken.add(s.room)
	return taken
}

func (s share) overfills(taken amounts) bool {
	for i, n := range taken {
		if s.demand != nil {
			n += s.demand[i]
		}
		if s.room != nil {
			n += s.room[i]
		}
		if n > s.pool.free[i] {
			return true
		}
	}
	return false
}

func (n *node) demand(p *pool, requests amounts) {
	i := slices.IndexFunc(n.shares, func(s share) bool { return s.pool == p })
	if i < 0 {
		i, n.shares = len(n.shares), append(n.shares, share{pool: p})
	}
	if n.shares[i].demand == nil {
		n.shares[i].demand = make(amounts, len(requests))
	}
	n.shares[i].demand.add(requests)
}

// poolOf returns the one pool of these open nodes, which are in ascending order.
func (r *room) poolOf(members []int32) *pool {
	var key []byte
	for _, i := range members {
		key = binary.AppendUvarint(key, uint64(i))
	}
	if p := r.pools[string(key)]; p != nil {
		return p
	}
	p := &pool{free: r.dimensions.zero()}
	for _, i := range members {
		n := r.open[i]
		p.nodes = append(p.nodes, n)
		n.shares = append(n.shares, share{pool: p, room: n.free})
	}
	r.pools[string(key)] = p
	return p
}

// each visits the nodes that have room for requests, until visit returns false.
func (p *pool) each(requests amounts, visit func(*node) bool) {
	size := len(p.nodes)
	if p.most == nil {
		p.most = make([]amounts, 2*size)
		for i, n := range p.nodes {
			p.most[size+i] = n.free
		}
		for i := size - 1; i > 0; i-- {
			p.most[i] = slices.Clone(p.most[2*i])
			for j, n := range p.most[2*i+1] {
				p.most[i][j] = max(p.most[i][j], n)
			}
		}
	}
	var walk func(int) bool
	walk = func(i int) bool {
		switch {
		case !p.most[i].covers(requests):
			return true
		case i >= size:
			return visit(p.nodes[i-size])
		}
		return walk(2*i) && walk(2*i+1)
	}
	if size > 0 {
		walk(1)
	}
}
